"""A call of every public operation on containers, for growth.py. `missing` finds any that lack one.

`td` and `other` have the batch size [rows, 2], and grow along one axis: in keys, in rows, in the
members of a lazy stack, or in rows with text. `"x"` is a tensor, and so is `key`, in the middle.
"""

import ast
import inspect
from dataclasses import dataclass
from typing import Any

import tensorgrove
from tensorgrove import utils
from tensorgrove.specs import Composite

AXES = ("keys", "rows", "members", "text rows")


@dataclass(frozen=True)
class Group:
    """Statements, separated by semicolons or on lines of their own."""

    statements: str
    # The axes along which a call's work grows. Along the others its cost must stay the same.
    grows_with: tuple[str, ...] = AXES
    axes: tuple[str, ...] = AXES
    # Runs before each timing.
    setup: str = ""
    # Divides the sizes, for slow work such as a file for each key.
    shrink: int = 1

    def __iter__(self) -> Any:
        return iter(self.statements.strip().replace("\n", "; ").split("; "))


def each(template: str, names: str) -> str:
    return "; ".join(template.format(name) for name in names.split())


UNARY = """abs acos asin atan ceil cos cosh erf erfc exp expm1 floor frac lgamma log log10 log1p
log2 neg reciprocal round sigmoid sign sin sinh sqrt tan tanh trunc"""
BINARY = "add sub mul div pow maximum minimum clamp_min clamp_max"
CASTS = """bfloat16 bool complex128 complex32 complex64 double float float16 float32 float64 half
int int16 int32 int64 int8 uint16 uint32 uint64 uint8 cpu"""
HEADER = """batch_size shape batch_dims ndim device names is_locked is_cpu is_cuda is_meta dim()
ndimension() numel() size(0) is_empty() is_shared() is_memmap() is_consolidated() keys() __len__()
clear_refs_for_compile_() __enter__().__exit__(None,None,None)"""

HEADERS = [
    Group(each("td.{}", HEADER), grows_with=()),
    Group(
        """
td[key]; td.get(key); td.get_non_tensor(key); key in td; key in td.keys(); len(td.keys())
td.entry_class(key); td.get_item_shape(key); td.is_non_tensor(key); td.select(key); td.empty()
td[key] = leaf; td.set(key, leaf); td.setdefault(key, leaf); td.update({key: leaf})
td.set("new", leaf).pop("new"); td.set("new", leaf).popitem(); td.create_nested("new").del_("new")
td.set_non_tensor("new", "a note"); td.rename_key_(key, "new").rename_key_("new", key)
""",
        grows_with=("members",),
    ),
    Group(
        """
td.set_(key, leaf); td.fill_(key, 1); td.update_({key: leaf})
""",
        grows_with=("rows", "members", "text rows"),
    ),
    Group(
        """
td.get_at(key, 1); td.get_at(key, few); td.set_at_(key, 1.0, 1); td.set_at_(key, leaf[:2], few)
td.update_at_({key: leaf[1]}, 1); td[1] = {key: leaf[1]}
""",
        grows_with=(),
    ),
    Group(
        """
td[1]; td[1:3]; td[few]; td[1, 0]; td.__getitems__([0, 2]); td.narrow(0, 1, 2); next(td.__iter__())
td[1] = row; td[few] = pair; td[1] = 0; td.copy_at_(row, 1)
""",
        grows_with=("keys",),
    ),
    Group(
        """
list(td.keys(True, True)); list(td.keys(sort=True)); td.sorted_keys; td.depth; td.dtype
td.requires_grad; td.is_contiguous(); td.is_floating_point(); td.bytes(); td.param_count()
td.copy(); td.as_tensor(); copy.copy(td); td.detach(); td.detach_(); td.exclude(*half)
td.select(*half); td.flatten_keys(); td.flatten_keys().unflatten_keys(); td.replace(other)
td.split_keys(half); td.rename_keys(renaming); td.filter_non_tensor_data(); td.lock_().unlock_()
td.refine_names("a", "b"); td.rename("a", "b"); td.rename_("a", "b"); td.auto_device_()
td.clear_device_(); td.update(other); td.filter_empty_()
""",
        grows_with=("keys", "members"),
    ),
]

WHOLE = [
    Group(
        "; ".join(
            [
                each("td.{0}(); td.{0}_()", UNARY),
                each("td.{0}(other); td.{0}_(other)", BINARY),
                each("td.{0}(other, other); td.{0}_(other, other)", "addcdiv addcmul lerp"),
                each("td.{}()", CASTS),
                each("td.{}()", "isfinite isnan isneginf isposinf isreal all any norm"),
                each("td.{}(0)", "amax amin max min cummax cummin logsumexp softmax"),
                each("td.{}(0)", "mean nanmean nansum prod std sum var"),
                each("td.__{}__(2)", "add sub mul truediv pow mod radd rsub rmul rtruediv rpow"),
                each("td.__{}__(2)", "rmod iadd isub imul itruediv ipow eq ne lt le gt ge"),
                each("td.bool().__{}__(True)", "and or xor rand ror rxor"),
                each("td.new_{}(td.shape)", "empty ones zeros"),
            ]
        ),
        shrink=2,
    ),
    Group(
        """
td.__abs__(); td.__neg__(); td.bool().__invert__(); td.rsub(other); td.mod(2); td.clamp(0, 1)
td.bool().bitwise_and(True); td.logical_and(other); td.quantile(0.5, 0); td.where(mask, other)
td.masked_fill(mask, 0); td.masked_fill_(mask, 0); td.masked_select(mask); td[mask]; td[mask] = 0
td[order]; td[order] = other; td.gather(0, order[:, None].expand(-1, 2)); td.zero_()
td.update_(other); td.copy_(other); td.clone(); copy.deepcopy(td); td.contiguous(); td.densify()
td.to_tensordict(); td.to(torch.float64); td.type(torch.float64); td.new_full(td.shape, 1)
td.new_tensor(1.0); torch.zeros_like(td); td.data; td.data_ptr(); td.attrs(); td.grad
td.requires_grad_().sum(reduce=True).backward(); td.requires_grad_().backward(other); td.zero_grad()
td.apply(torch.neg); td.apply_(torch.neg); td.named_apply(lambda name, leaf: leaf)
td.reshape(-1); td.view(-1); td.flatten(); td.unflatten(1, (2, 1)); td.squeeze(); td.unsqueeze(0)
td.atleast_1d(); td.atleast_2d(); td.atleast_3d(); td.permute(1, 0); td.transpose(0, 1)
td.swapaxes(0, 1); td.swapdims(0, 1); td.movedim(0, 1); td.moveaxis(0, 1); td.expand(2, *td.shape)
td.broadcast_to((2, *td.shape)); td.expand_as(other); td.flip(0); td.fliplr(); td.flipud()
td.roll(1, 0); td.rot90(); td.repeat(2, 1); td.tile((2, 1)); td.repeat_interleave(2, 0)
td.pad([1, 1]); td.chunk(2); td.tensor_split(2); td.unbind(1); td.auto_batch_size_()
td.stack([td, other]); td.cat([td, other]); td.lazy_stack([td, other])
td.maybe_dense_stack([td, other]); dense_stack_tds([td, other], 0); merge_tensordicts(td, other)
td.to_padded_tensor(); td.pack(); td.cat_from_tensordict(-1); td.stack_from_tensordict(-1)
td.cat_tensors(*half, out_key="new", dim=-1); td.stack_tensors(*half, out_key="new", dim=-1)
td.separates(*half); td.clear(); list(td.values()); list(td.items(True, True))
td.non_tensor_items(); td.describe(); td.__repr__(); parse_tensor_dict_string(repr(td))
td.numpy(); from_dict(td.to_dict(), batch_size=td.shape); td.from_dict_instance(td.to_dict())
td.from_any(td.to_dict()); make_tensordict(td.to_dict()); td.fromkeys(half); TensorDict(td)
td.from_tuple(tuple(td.values())); td.from_pytree(td.to_dict()).to_pytree()
td.from_schema({name: ([2], torch.float32) for name in half}, batch_size=td.shape)
td.load_state_dict(other.state_dict()); assert_close(td, other); assert_allclose_td(td, other)
td.consolidate(); pytree.tree_map(torch.neg, td); torch.vmap(lambda each: each)(td)
unravel_key_list(half); is_seq_of_nested_key(half)
"""
    ),
    Group(
        """
td.unbind(0); td.split(1); list(td); td.to_lazystack(); td.from_list(td[:, 0].tolist())
pickle.loads(pickle.dumps(td)); group_by(td, "x"); isin(td, other, "x")
remove_duplicates(td, "x")
td.from_namedtuple(td.to_namedtuple()); td.from_struct_array(td.to_struct_array())
""",
        shrink=4,
    ),
    Group(
        """
stack(parts); cat(parts); lazy_stack(parts); maybe_dense_stack(parts); collate(parts)
pad_sequence(uneven); pad_sequence(uneven, return_mask=True, padding_side="left")
unpad_sequence(padded.exclude("masks"), padded["masks"]); lazy_stack(uneven).densify()
lazy_stack(uneven).get("x", as_padded_tensor=True)
""",
        axes=("keys", "members", "text rows"),
        setup="parts = td.unbind(0); uneven = [part[: 1 + n % 2] for n, part in enumerate(parts)]"
        "; padded = pad_sequence(uneven, return_mask=True)",
        shrink=2,
    ),
]

FILES = [
    Group(
        """
td.save(path); td.dumps(path); td.memmap(path); td.memmap_(path).saved_path; td.memmap_like(path)
td.share_memory_(); td.consolidate(path), td.from_consolidated(path)
td.to_h5(path).close(), td.from_h5(path).to_tensordict()
td.to_zarr(path), td.from_zarr(path).to_tensordict()
to_safetensors(td, path), from_safetensors(path)
""",
        shrink=20,
    ),
    Group(
        """
td.load(path); td.load_memmap(path); td.load_(path); td.load_memmap_(path); mapped.memmap_refresh_()
mapped.make_memmap("new", leaf.shape); mapped.make_memmap_from_tensor("new", leaf)
pack_memmap(path, archive); print_directory_tree(path)
""",
        setup="mapped = td.memmap(path)",
        shrink=20,
    ),
    Group(
        """
load(archive); unpack_memmap(archive, path); verify_archive(archive); is_memmap_archive(archive)
refresh_archive_checksums(archive)
""",
        setup="td.save(archive)",
        shrink=20,
    ),
    Group(
        """
td.from_arrow(td.to_arrow()); td.from_pandas(td.to_pandas()); td.__arrow_c_stream__()
td.to_parquet(path), td.from_parquet(path); td.to_csv(path), td.from_csv(path)
td.to_json(path), td.from_json(path)
""",
        setup="td = td[:, 0].apply(lambda leaf: leaf[..., 0]).flatten_keys()",
        shrink=4,
    ),
]

# Loops over all of the container, which are linear only if each call's cost stays the same.
LOOPS = [
    Group(
        """
for name in shuffled: td.__delitem__(name)
for name in shuffled: td.pop(name)
for name in shuffled: td.rename_key_(name, name + "!")
for name in shuffled: td.set_non_tensor(name, "a note").rename_key_(name, name + "!")
for name in shuffled: outer.rename_key_(("td", name), ("td", name + "!"))
for name in shuffled: td.__setitem__(name + "!", leaf)
while len(td.keys()): td.popitem()
for name in shuffled: params.set(name + "!", leaf)
for name in shuffled: params.update({name: leaf}), params.set("note", name)
for name in shuffled: params.pop(name)
for name in shuffled: getattr(params, name)
for name in shuffled: spec.set(name + "!", spec[name])
for name in shuffled: spec.pop(name), len(spec)
""",
        axes=("keys",),
        setup="params = TensorDictParams(td.clone()); spec = composite_of(td)"
        "; outer = TensorDict(td=td)",
    ),
    Group(
        """
for member in other.tensordicts: td.append(member)
for member in other.tensordicts: td.insert(len(td), member)
for member in other.tensordicts: td.extend([member])
for n in range(len(td)): td.tensordicts[n], td.stack_dim
td.get_nestedtensor("x"); list(td.valid_keys())
""",
        axes=("members",),
    ),
    Group(
        """
for n in range(len(td)): td["text"][n]
for n in range(len(td)): td["text"][n][0] = "new"
for n in range(len(flat)): flat["text"][n] = flat["text"][n] + "!"
for n in range(len(flat)): flat[n] = flat[-1 - n]
for n in range(len(flat)): notes.append("new"), notes[-1]
NonTensorStack.from_nontensordata(NonTensorData("a", batch_size=td.shape)).maybe_to_stack()
""",
        axes=("text rows",),
        setup='flat = td[:, 0].clone(); notes = NonTensorStack("first")',
        shrink=4,
    ),
]

ONE_KIND = [
    Group(
        "td[1]; td[few]; td[1] = row; td[few] = pair; td.set_at_('x', 1.0, 1)",
        grows_with=(),
        axes=("rows",),
        setup="td = jagged(len(td)); row, pair = td[1].clone(), td[few]",
    ),
    Group(
        "mapped[1] = row; mapped[1]; append_memmap(path, pair)",
        grows_with=(),
        axes=("rows", "text rows"),
        setup="td = td.repeat(4, 1); mapped = td.memmap(path)",
    ),
    Group(
        """
TensorDictParams(td); params.clone(); list(params.parameters()); params.state_dict()
params.update(other); params.register_get_post_hook(print); td.from_module(module)
td.from_modules(module, module); td.from_module(module).to_module(module)
Fields.from_tensordict(flat).clone(); Fields.fields(); td.from_dataclass(plain)
Fields(**vars(plain))
tensorclass(type("Made", (), {"__annotations__": dict.fromkeys(half, torch.Tensor)}))
""",
        axes=("keys",),
        setup="params = TensorDictParams(td.clone()); module, flat, Fields, plain = classes_of(td)",
        shrink=2,
    ),
    Group(
        "; ".join(
            [
                each("spec.{}", "batch_size shape data_cls device domain dtype names ndim locked"),
                each("spec.{}", "is_locked step_mdp_static"),
                each("spec.{}()", "clone cpu empty is_empty items keys values ndimension one ones"),
                each("spec.{}()", "rand sample zero zeros clear_device_ lock_ unlock_ squeeze"),
                each("spec.{}()", "cardinality memoize_encode erase_memoize_cache"),
                each("spec.{}(td)", "assert_is_in contains is_in project encode to_numpy"),
                each("spec.{}(td)", "type_check ones_update rand_update zeros_update"),
                "composite_of(td); spec.expand(2, *spec.shape); spec.flatten(0, 1); spec.get(key)",
                "spec.reshape(-1); spec.view(-1); spec.unflatten(1, (2, 1)); spec.unsqueeze(0)",
                "spec == spec.clone(); spec.unbind(1); spec.refine_names('a', 'b'); spec[0]",
                "spec.separates(*half); spec.to('cpu'); spec.update(spec.clone())",
                "torch.stack([spec, spec]); repr(spec); spec.index_select(0, few)",
            ]
        ),
        axes=("keys",),
        setup="spec = composite_of(td)",
        shrink=2,
    ),
    Group(
        """
td.all_reduce(); td.all_gather(); td.broadcast(0); td.reduce(0); td.scatter(0, [other])
""",
        shrink=4,
    ),
]

GROUPS = [*HEADERS, *WHOLE, *FILES, *LOOPS, *ONE_KIND]

NOT_TIMED = {
    "need a GPU": "cuda pin_memory pin_memory_ record_stream",
    "need a second process or a server": """send recv isend irecv asend arecv init_remote
        from_remote_init gather_and_stack map map_iter to_store""",
    "need a package that the benchmarks do not install": "to_mds",
    "are casts that torch refuses": "qint32 qint8 quint4x2 quint8",
    "take one tensor, key, class or setting": """make_memmap_from_storage convert_ellipsis_to_idx
        expand_as_right expand_right default_is_leaf is_leaf_nontensor is_bool is_floating
        is_inexact is_integer is_tensor_collection is_tensorclass unravel_key unravel_key_to_tuple
        as_tensordict_module capture_non_tensor_stack direct_route get_defaults_to_none
        get_printoptions lazy_legacy list_to_stack set_capture set_direct_route
        set_get_defaults_to_none make_neg_dim implements_for_spec SPEC_HANDLED_FUNCTIONS index""",
    "have a result that grows exponentially": "enumerate",
    "are timed through their syntax or module": """__getitem__ __contains__ __copy__ __deepcopy__
        __torch_function__ __bool__ __class_getitem__ __init__ __init_subclass__ __getstate__
        __setstate__ __reduce_ex__""",
}


def public_operations() -> set[str]:
    """The public members and operators of the container classes, and the public functions."""
    classes = [
        *(tensorgrove.TensorDict, tensorgrove.LazyStackedTensorDict, tensorgrove.TensorClass),
        *(tensorgrove.NonTensorData, tensorgrove.NonTensorStack, Composite),
    ]
    names = {name for cls in classes for name in dir(cls) if not name.startswith("_")}
    names |= {name for name in vars(tensorgrove.TensorDictParams) if not name.startswith("_")}
    for base in tensorgrove.TensorDict.__mro__[:-1]:
        operators = (name for name, member in vars(base).items() if inspect.isroutine(member))
        names |= {name for name in operators if name.startswith("__")}
    for module in (tensorgrove, utils):
        names |= {name for name in module.__all__ if inspect.isroutine(getattr(module, name))}
    return names


def missing() -> set[str]:
    """The public operations that no statement names, and that `NOT_TIMED` does not explain."""
    nodes = [node for group in GROUPS for line in group for node in ast.walk(ast.parse(line))]
    named = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    named |= {node.id for node in nodes if isinstance(node, ast.Name)}
    return public_operations() - named - set(" ".join(NOT_TIMED.values()).split())

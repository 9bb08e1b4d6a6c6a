"""Writes a small file of each kind into a folder, for the fuzzer to start from."""

import shutil
import sys
from pathlib import Path

from support.saved import CASES, FORMATS, files_in, plain

if __name__ == "__main__":
    corpus = Path(sys.argv[1])
    for kind, cases in CASES.items():
        for case, make in cases.items():
            path = corpus / f"{case}.{kind}"
            path.unlink(missing_ok=True)
            FORMATS[kind][0](make(), path)
            if path.is_dir():
                parts = [name.encode() + b"\x1e" + data for name, data in files_in(path).items()]
                shutil.rmtree(path)
                path.write_bytes(b"\x1e".join(parts))
    for method in ("deflate", "bzip2", "lzma"):
        plain().select("obs").save(corpus / f"{method}.tdz", compression=method)
    rows = [f"{n},{n // 2},{n % 2},1e-{n},NA,-{n},true,0.5,{2**63 + n},a" for n in range(4)]
    header = "csv,[0],[time],a.x[0],a.x[1],z.real,b[0],z.imag,big,text"
    (corpus / "table").write_text("\n".join([header, *rows]))
    marked = 'csv;a;b;c\r\n"=x";1.234,5;\u22121\xa0234;1.234\r\nTotal;0,5;€2;NA\r\n'
    (corpus / "marked table").write_bytes(marked.encode())

"""Particles on springs, in a tensorclass, with a compiled step."""

import argparse

import torch

from tensorgrove import TensorClass

TIME_STEP = 0.01


class Particles(TensorClass):
    position: torch.Tensor
    velocity: torch.Tensor
    mass: torch.Tensor

    def energy(self) -> torch.Tensor:
        return (self.mass * self.velocity.square() + self.position.square()).sum() / 2


def step(particles: Particles) -> Particles:
    """A spring pulls each particle to the origin."""
    velocity = particles.velocity - TIME_STEP * particles.position / particles.mass
    position = particles.position + TIME_STEP * velocity
    return Particles(position, velocity, particles.mass, batch_size=particles.batch_size)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", default="inductor", help="a backend of torch.compile")
compiled_step = torch.compile(step, fullgraph=True, backend=parser.parse_args().backend)

torch.manual_seed(0)
start = Particles(
    torch.randn(500, 3), torch.zeros(500, 3), torch.rand(500, 1) + 1, batch_size=[500]
)
plain = compiled = start
for _ in range(200):
    plain, compiled = step(plain), compiled_step(compiled)

print("result:", type(compiled).__name__, list(compiled.batch_size))
print("as in eager mode:", torch.allclose(compiled.position, plain.position, atol=1e-4))
print("energy kept:", torch.isclose(compiled.energy(), start.energy(), rtol=0.01).item())

# The same step for one particle, mapped over the batch.
print("mapped:", torch.vmap(step)(start).position.equal(step(start).position))

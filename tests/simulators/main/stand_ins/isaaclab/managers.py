"""An observation manager whose terms remember, as IsaacLab's do, for all rows at once."""

import torch


class CircularBuffer:
    """The first frame after a reset fills the whole history of its row."""

    def __init__(self, length, count):
        self._buffer = torch.zeros(count, length, 1)
        self._num_pushes = torch.zeros(count, dtype=torch.int64)
        self._stack_dim_internal = 1

    def reset(self, ids):
        self._buffer[ids], self._num_pushes[ids] = 0, 0

    def append(self, frame):
        self._buffer.copy_(torch.cat([self._buffer[:, 1:], frame[:, None]], 1))
        is_first = self._num_pushes == 0
        self._buffer[is_first] = frame[is_first, None]
        self._num_pushes += 1


class DelayBuffer:
    """A ring with time in front. It gives the frame before, if the episode has one."""

    def __init__(self, count):
        self._buffer = torch.zeros(3, count, 1)
        self._num_pushes = torch.zeros(count, dtype=torch.int64)
        self._write_index = torch.zeros(1, dtype=torch.int64)

    def reset(self, ids):
        self._num_pushes[ids] = 0

    def compute(self, frame, update_history):
        if update_history:
            self._buffer[self._write_index] = frame
            self._num_pushes += 1
            self._write_index.add_(1).remainder_(3)
        slots = (self._write_index - self._num_pushes.clamp(1, 2)) % 3
        return self._buffer[slots, torch.arange(len(frame))]


class Integrator:
    """A modifier, which moves on at every call."""

    def __init__(self, count):
        self.integral = torch.zeros(count, 1)

    def reset(self, ids):
        self.integral[ids] = 0

    def __call__(self, frame):
        self.integral += frame
        return self.integral.clone()


class ObservationManager:
    def __init__(self, env):
        self._env, count = env, env.num_envs
        self.history, self.delay = CircularBuffer(3, count), DelayBuffer(count)
        self._group_obs_term_history_buffer = {"memory": {"history": self.history}}
        self._group_obs_term_delay_buffer = {"memory": {"delayed": self.delay}}
        self._group_obs_class_instances = [Integrator(count)]

    def reset(self, ids):
        for holder in (self.history, self.delay, *self._group_obs_class_instances):
            holder.reset(ids)

    def compute(self, update_history=False):
        seen = self._env.seen
        frame = seen[:, 1:] + 1
        if update_history:
            self.history.append(frame)
        memory = {
            "history": self.history._buffer.flatten(1).clone(),
            "delayed": self.delay.compute(frame, update_history),
            "total": self._group_obs_class_instances[0](frame),
        }
        terms = {"place": seen[:, :1], "time": seen[:, 1:]}
        return {"policy": seen, "critic": terms, "memory": memory}

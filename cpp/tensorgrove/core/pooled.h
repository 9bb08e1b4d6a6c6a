#pragma once

#include <cstddef>
#include <new>
#include <utility>

namespace tensorgrove {

/// Gives `T` a per-thread list of free blocks. Indexing a container makes and drops more objects of
/// one size than malloc's own cache holds, which is seven.
template <class T>
class Pooled {
 public:
#ifndef __SANITIZE_ADDRESS__
  static void* operator new(size_t size) {
    Pool& own = pool;
    if (size != sizeof(T) || own.first == nullptr) return ::operator new(size);
    ++own.room;
    return std::exchange(own.first, own.first->next);
  }

  static void operator delete(void* block, size_t size) {
    Pool& own = pool;
    if (size != sizeof(T) || own.room == 0) return ::operator delete(block);
    if (!own.is_drained_at_exit) drain_at_exit();
    --own.room;
    own.first = ::new (block) Block{own.first};
  }
#endif

 private:
  struct Block {
    Block* next;
  };
  /// Trivially destructible, so that it can still be used while the thread is ending.
  struct Pool {
    Block* first = nullptr;
    size_t room = 4096;
    bool is_drained_at_exit = false;
  };
  struct Drain {
    ~Drain() {
      pool.room = 0;
      while (pool.first != nullptr) ::operator delete(std::exchange(pool.first, pool.first->next));
    }
  };

  [[gnu::noinline]] static void drain_at_exit() {
    static thread_local const Drain drain;
    pool.is_drained_at_exit = true;
  }

  static inline constinit thread_local Pool pool{};
};

}  // namespace tensorgrove

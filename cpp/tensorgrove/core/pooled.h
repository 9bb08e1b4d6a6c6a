#pragma once

#include <array>
#include <cstddef>
#include <new>
#include <utility>

namespace tensorgrove {

/// Per-thread lists of freed blocks, one list for each size. A container operation allocates and
/// frees more objects of one size than the seven that glibc's per-thread cache holds.
template <class Owner, size_t kLists = 1>
class FreeLists {
 public:
  static void* take(size_t list, size_t size) {
    List& own = state.lists[list];
    if (own.first == nullptr) return ::operator new(size);
    --own.length;
    return std::exchange(own.first, own.first->next);
  }

  /// Keeps `block` for reuse, or frees it if the list already has `most` blocks.
  static void give(size_t list, void* block, size_t most) {
    State& own = state;
    List& kept = own.lists[list];
    if (kept.length >= most || (own.phase != Phase::Open && !open()))
      return ::operator delete(block);
    ++kept.length;
    kept.first = ::new (block) Block{kept.first};
  }

 private:
  struct Block {
    Block* next;
  };
  struct List {
    Block* first = nullptr;
    size_t length = 0;
  };
  enum class Phase : unsigned char { Unused, Open, Closed };
  /// Trivially destructible, so that it can still be used while the thread is ending.
  struct State {
    Phase phase = Phase::Unused;
    std::array<List, kLists> lists{};
  };
  struct Drain {
    ~Drain() {
      state.phase = Phase::Closed;
      for (List& list : state.lists) {
        while (list.first != nullptr)
          ::operator delete(std::exchange(list.first, list.first->next));
      }
    }
  };

  [[gnu::noinline]] static bool open() {
#ifdef __SANITIZE_ADDRESS__
    return false;  // a kept block would hide a use after free
#else
    if (state.phase == Phase::Closed) return false;
    static thread_local const Drain drain;
    state.phase = Phase::Open;
    return true;
#endif
  }

  static inline constinit thread_local State state{};
};

/// Makes `T` reuse the memory of its freed instances.
template <class T>
class Pooled {
 public:
  static void* operator new(size_t size) {
    return size == sizeof(T) ? FreeLists<T>::take(0, size) : ::operator new(size);
  }

  static void operator delete(void* block, size_t size) {
    constexpr size_t kMostKept = 4096;
    FreeLists<T>::give(0, block, size == sizeof(T) ? kMostKept : 0);
  }
};

}  // namespace tensorgrove

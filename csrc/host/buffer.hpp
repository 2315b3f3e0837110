#pragma once

#include <optional>
#include <utility>

#include "pattern/words.hpp"

namespace gpumicro {

// Host memory in huge pages where the kernel allows, on a given NUMA node or else on the node of
// the thread that first touches each page.
class HostBuffer {
 public:
  HostBuffer() = default;
  HostBuffer(u64 size, std::optional<int> node);
  HostBuffer(HostBuffer&& other) noexcept { *this = std::move(other); }
  HostBuffer& operator=(HostBuffer&& other) noexcept {
    std::swap(mapping_, other.mapping_);
    std::swap(span_, other.span_);
    return *this;
  }
  ~HostBuffer();

  Span span() const { return span_; }

 private:
  Span mapping_{}, span_{};
};

}  // namespace gpumicro

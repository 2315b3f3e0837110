#include "host/buffer.hpp"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <new>
#include <system_error>
#include <vector>

namespace gpumicro {

HostBuffer::HostBuffer(u64 size, std::optional<int> node) : HostBuffer() {
  constexpr u64 kHugePage = 2 << 20;
  const u64 length = (ceil_div(size, kHugePage) + 1) * kHugePage;
  void* address = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) throw std::bad_alloc();
  mapping_ = {reinterpret_cast<std::uintptr_t>(address), length};
  span_ = {ceil_div(mapping_.address, kHugePage) * kHugePage, size};
  madvise(address, length, MADV_HUGEPAGE);  // a request: small pages work too
  madvise(address, length,
          MADV_DONTFORK);  // or a fork elsewhere would make every write a page fault

  if (node) {
    std::vector<unsigned long> nodes(*node / 64 + 2);
    nodes[*node / 64] = 1ul << (*node % 64);
    if (syscall(SYS_mbind, address, length, MPOL_BIND, nodes.data(), 64 * nodes.size(), 0) != 0) {
      throw std::system_error(errno, std::generic_category(), "placing memory on a NUMA node");
    }
  }
}

HostBuffer::~HostBuffer() {
  if (mapping_.size) munmap(mapping_.bytes(), mapping_.size);
}

}  // namespace gpumicro

// Streams on a virtual clock. Steps that run at once share each link equally.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "world.hpp"

namespace sim {
namespace {

std::vector<cudaStream_t> needed_by(cudaStream_t stream) {
  std::vector<cudaStream_t> found{stream};
  std::set<cudaStream_t> seen{stream};
  for (std::size_t i = 0; i < found.size(); ++i) {
    for (const Step& step : found[i]->steps) {
      if (step.waits_for && !step.waits_for->passed && seen.insert(step.waits_for->stream).second)
        found.push_back(step.waits_for->stream);
    }
  }
  return found;
}

// As on an H100, the event ahead of a copy waits with it for a copy engine that is in use.
bool waits_for_engine(cudaStream_t stream, const std::vector<cudaStream_t>& streams) {
  if (!stream->steps.front().passes || stream->steps.size() < 2) return false;
  const std::string& engine = stream->steps[1].excludes;
  if (engine.rfind("ce", 0) != 0 || stream->copied) return false;
  return std::any_of(streams.begin(), streams.end(), [&](cudaStream_t other) {
    return !other->steps.empty() && other->steps.front().excludes == engine;
  });
}

bool finish_front(cudaStream_t stream, const std::vector<cudaStream_t>& streams) {
  if (stream->steps.empty()) return false;
  const Step& step = stream->steps.front();
  if (step.bytes > 0 || (step.waits_for && !step.waits_for->passed)) return false;
  if (waits_for_engine(stream, streams)) return false;
  stream->copied = step.excludes.rfind("ce", 0) == 0;
  if (step.effect && world.sticky == cudaSuccess) step.effect();
  if (step.passes) *step.passes = {stream, true, world.now};
  stream->steps.pop_front();
  return true;
}

std::vector<Step*> running(const std::vector<cudaStream_t>& streams) {
  std::vector<Step*> found;
  std::set<std::string> taken;
  for (const bool started : {true, false}) {
    for (const cudaStream_t stream : streams) {
      if (stream->steps.empty()) continue;
      Step& step = stream->steps.front();
      if (step.bytes == 0 || step.started != started) continue;
      if (step.excludes.empty() || taken.insert(step.excludes).second) found.push_back(&step);
    }
  }
  return found;
}

void advance(const std::vector<Step*>& steps) {
  std::map<std::string, int> users;
  for (const Step* step : steps) {
    for (const auto& [name, gbps] : step->uses) ++users[name];
  }
  std::vector<double> rates;
  double seconds = 1e30;
  for (const Step* step : steps) {
    double rate = 1e30;
    for (const auto& [name, gbps] : step->uses) rate = std::min(rate, gbps * 1e9 / users[name]);
    rates.push_back(rate);
    seconds = std::min(seconds, step->bytes / rate);
  }
  world.now += seconds;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    steps[i]->started = true;
    steps[i]->bytes -= rates[i] * seconds;
    if (steps[i]->bytes < 1e-3) steps[i]->bytes = 0;
  }
}

}  // namespace

void drain(cudaStream_t stream) {
  const std::vector<cudaStream_t> streams = needed_by(stream);
  while (true) {
    for (bool moved = true; moved;) {
      moved = false;
      for (const cudaStream_t each : streams) {
        while (finish_front(each, streams)) moved = true;
      }
    }
    if (stream->steps.empty()) return;
    const std::vector<Step*> steps = running(streams);
    if (steps.empty()) {
      std::fputs("simulated streams wait for each other\n", stderr);
      std::abort();
    }
    advance(steps);
  }
}

void drain_device(int device) {
  for (const cudaStream_t stream : world.streams) {
    if (stream->device == device) drain(stream);
  }
}

}  // namespace sim

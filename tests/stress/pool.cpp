#include "pool.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>

namespace lw::stress {
namespace {

laneway::Tensors read_tensors(std::istream& file, const std::vector<laneway::TensorInfo>& infos) {
  const auto read = [&](void* data, size_t bytes) {
    if (!file.read(static_cast<char*>(data), static_cast<std::streamsize>(bytes))) {
      throw std::runtime_error("the pool ends in the middle of a case");
    }
  };
  laneway::Tensors tensors;
  for (const laneway::TensorInfo& info : infos) {
    int64_t rank = 0;
    read(&rank, sizeof(rank));
    laneway::Shape shape(rank);
    read(shape.data(), shape.size() * sizeof(int64_t));
    const auto tensor = laneway::Tensor::allocate(info.dtype, shape);
    read(tensor.data(), tensor.bytes());
    tensors.add(info.name, tensor);
  }
  return tensors;
}

double relative_error(const laneway::Tensor& actual, const laneway::Tensor& expected) {
  constexpr double kWrong = std::numeric_limits<double>::infinity();
  if (actual.shape() != expected.shape()) return kWrong;
  const std::span got = actual.values<const float>();
  const std::span wanted = expected.values<const float>();
  float error = 0;
  float magnitude = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (std::isnan(got[i])) return kWrong;
    error = std::max(error, std::abs(got[i] - wanted[i]));
    magnitude = std::max(magnitude, std::abs(wanted[i]));
  }
  return error == 0 ? 0 : error / magnitude;
}

}  // namespace

std::vector<Case> read_pool(const std::filesystem::path& path, const laneway::Model& model) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path.string());
  std::vector<Case> pool;
  while (file.peek() != EOF) pool.push_back({read_tensors(file, model.inputs()), read_tensors(file, model.outputs())});
  return pool;
}

double relative_error(const laneway::Tensors& actual, const laneway::Tensors& expected) {
  double worst = 0;
  for (const auto& [name, tensor] : expected) worst = std::max(worst, relative_error(actual[name], tensor));
  return worst;
}

}  // namespace lw::stress

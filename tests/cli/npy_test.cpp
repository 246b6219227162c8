#include "cli/npy.h"

#include <gtest/gtest.h>

#include <sstream>

#include "cli/npy_header.h"
#include "cli/output_files.h"

namespace lw::cli {
namespace {

std::string encoded(const Tensor& tensor) {
  std::ostringstream stream;
  write_npy(stream, tensor);
  return stream.str();
}

TEST(Npy, ReadsWhatItWrites) {
  const Tensor read = decode_npy(encoded(Tensor::copy_of<int16_t>(DType::Int16, {3}, {1, -2, 300})));
  EXPECT_EQ(format_type(read), "int16 [3]");
  EXPECT_EQ(to_doubles(read), (std::vector<double>{1, -2, 300}));
}

TEST(Npy, WritesBfloat16AsFloat32) {
  const Tensor read = decode_npy(encoded(Tensor::copy_of<BHalf>(DType::BFloat16, {2}, {BHalf(1.5F), BHalf(-4.0F)})));
  EXPECT_EQ(read.dtype, DType::Float32);
  EXPECT_EQ(to_doubles(read), (std::vector<double>{1.5, -4}));
}

TEST(Npy, RejectsAFileCutAtAnyByte) {
  const std::string whole = encoded(Tensor::copy_of<float>(DType::Float32, {2, 1}, {1, 2}));
  for (size_t length = 0; length < whole.size(); ++length) {
    const std::vector<char> start(whole.begin(), whole.begin() + static_cast<std::ptrdiff_t>(length));
    EXPECT_THROW(decode_npy({start.data(), start.size()}), Error) << length;
  }
}

TEST(Npy, ReadsOtherWritersHeaders) {
  const NpyHeader header = parse_npy_header(R"({"shape":(2L,3L),"fortran_order":True,"descr":">i8"})");
  EXPECT_EQ(header.shape, (Shape{2, 3}));
  EXPECT_EQ(header.dtype, DType::Int64);
  EXPECT_TRUE(header.big_endian && header.fortran_order);
}

TEST(Npy, RejectsDamagedHeaders) {
  for (const char* rest : {"}", "'shape': (2, 3", "'shape': (-1,)}", "'shape': (2 3)}", "'size': (2,)}",
                           "'shape': (99999999999999999999,)}", "'shape': (2,), 'shape': (2,)}"}) {
    EXPECT_THROW(parse_npy_header(text("{{'descr': '<f4', 'fortran_order': False, {}", rest)), Error) << rest;
  }
}

TEST(Npy, RejectsShapesThatNoArrayHas) {
  for (const Shape& shape : {Shape(65, 1), Shape{int64_t{1} << 40U, 0, int64_t{1} << 40U}}) {
    try {
      parse_npy_header(text("{{'descr': '<f4', 'fortran_order': False, 'shape': ({})}}", join(shape)));
      ADD_FAILURE() << format_shape(shape);
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::InvalidInput);
    }
  }
}

TEST(OutputFileNames, AreSafeAndDistinct) {
  EXPECT_EQ(output_file_names({"a/b", "a_b", "a:b", "../up", "", "/root", "größe 1", "line\n"}),
            (std::vector<std::string>{"a_b-2.npy", "a_b.npy", "a_b-3.npy", "_._up.npy", "_.npy", "_root.npy",
                                      "größe 1.npy", "line_.npy"}));
}

TEST(OutputFileNames, FitAFileSystemsLimit) {
  const std::vector<std::string> files = output_file_names({std::string(999, 'x'), std::string(998, 'x')});
  EXPECT_NE(files[0], files[1]);
  EXPECT_LT(files[1].size(), 240U);
}

}  // namespace
}  // namespace lw::cli

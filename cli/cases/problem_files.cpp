#include "cases/problem_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <stdexcept>
#include <tuple>

#include "cases/reference_source.h"

namespace solgemm::cli {
namespace {

using Json = nlohmann::json;  // ordered_json takes quadratic time over an object's keys

constexpr size_t kLargestFile = size_t{16} << 20;
constexpr int kDeepestNesting = 32;

// Some lines of a file.
struct Source {
  std::string path;
  std::string text;
  int64_t first_line = 1;

  [[noreturn]] void fail(size_t offset, std::string_view cause) const {
    const std::string_view before = std::string_view(text).substr(0, offset);
    throw std::runtime_error(
        fmt::format("{}:{}: {}", path, first_line + std::ranges::count(before, '\n'), cause));
  }
};

Source read_source(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  Source source{.path = path, .text = std::string(kLargestFile + 1, '\0')};
  file.read(source.text.data(), std::ssize(source.text));
  if (!file.is_open() || file.bad()) {
    throw std::runtime_error(fmt::format("cannot read {}: {}", path, std::strerror(errno)));
  }
  source.text.resize(file.gcount());
  if (source.text.size() > kLargestFile) source.fail(0, "the file is larger than 16 MiB");
  if (source.text.find('\0') != std::string::npos) {
    source.fail(0, "the file is UTF-16 or not text: save it as UTF-8");
  }
  return source;
}

// The parser's own callback could do this, but takes quadratic time over an array of objects.
void check_depth(const Source& source) {
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < source.text.size(); ++i) {
    const char letter = source.text[i];
    if (letter == '\\') ++i;
    if (letter == '"') quoted = !quoted;
    if (!quoted && (letter == ']' || letter == '}')) --depth;
    if (!quoted && (letter == '[' || letter == '{') && ++depth > kDeepestNesting) {
      source.fail(i, fmt::format("the JSON is nested too deeply: over {} levels", kDeepestNesting));
    }
  }
}

Json parse(const Source& source) {
  check_depth(source);
  try {
    return Json::parse(source.text);
  } catch (const Json::parse_error& error) {
    // The library's text starts with its own position, which for a workload is always line 1.
    const std::string_view text = error.what();
    const std::string_view cause = text.substr(text.find(": ") + 2);
    source.fail(error.byte - 1,
                fmt::format("broken JSON: {}", cause.substr(0, cause.find("; last read"))));
  } catch (const Json::out_of_range&) {
    source.fail(0, "a number is too large");
  }
}

// A JSON value that knows its name and its line, so that it can say what is wrong with it.
class Field {
 public:
  Field(const Source& source, const Json& value) : source_(&source), value_(&value) {}

  [[noreturn]] void fail(std::string_view cause) const {
    const std::string name = fmt::format("{}", fmt::join(path_, "."));
    source_->fail(offset(), fmt::format("{} {}", path_.empty() ? "the JSON" : name, cause));
  }

  [[nodiscard]] const std::string& key() const { return path_.back(); }

  // Searches the text, so it is not for every field.
  [[nodiscard]] size_t offset() const {
    size_t at = 0;
    for (const std::string& key : path_) {
      const size_t found = source_->text.find('"' + key + '"', at);
      if (found != std::string::npos) at = found;
    }
    return at;
  }

  [[nodiscard]] std::optional<Field> find(const std::string& key) const {
    const auto found = object().find(key);
    if (found == object().end() || found->is_null()) return std::nullopt;
    Field member = *this;
    member.value_ = &*found;
    member.path_.push_back(key);
    return member;
  }

  Field operator[](const std::string& key) const {
    const std::optional<Field> found = find(key);
    if (!found) fail(fmt::format("has no \"{}\"", key));
    return *found;
  }

  [[nodiscard]] std::vector<Field> members() const {
    std::vector<Field> fields;
    for (const auto& item : object().items()) fields.push_back((*this)[item.key()]);
    return fields;
  }

  [[nodiscard]] std::string text() const {
    if (!value_->is_string()) expected("text");
    return value_->get<std::string>();
  }

  [[nodiscard]] double number(double most) const {
    if (!value_->is_number() || *value_ < 0 || *value_ > most) {
      expected(std::isinf(most) ? "a number, 0 or more" : fmt::format("from 0 to {}", most));
    }
    return value_->get<double>();
  }

  [[nodiscard]] int64_t size() const {
    const double size = value_->is_number() ? value_->get<double>() : 0;
    if (size < 1 || size > INT32_MAX || size != std::floor(size)) {
      expected("a whole number from 1 to 2147483647");
    }
    return static_cast<int64_t>(size);
  }

  [[nodiscard]] std::array<std::string, 2> matrix_axes() const {
    if (!value_->is_array() || value_->size() != 2 || !value_->front().is_string() ||
        !value_->back().is_string()) {
      expected("a matrix's two axis names");
    }
    return value_->get<std::array<std::string, 2>>();
  }

  [[noreturn]] void expected(std::string_view what) const {
    constexpr size_t kLongestQuote = 60;
    fail(fmt::format("must be {}, not {}", what,
                     value_->dump(-1, ' ', true).substr(0, kLongestQuote)));
  }

 private:
  [[nodiscard]] const Json& object() const {
    if (!value_->is_object()) expected("an object");
    return *value_;
  }

  const Source* source_;
  const Json* value_;
  std::vector<std::string> path_;  // of keys, from the root
};

struct Axis {
  std::string name;
  std::optional<int64_t> constant;
};

struct Definition {
  Axis m, n, k;
  solgemm_dtype dtype;
};

Axis axis_named(const Field& axes, const std::string& name) {
  const Field type = axes[name]["type"];
  if (type.text() == "var") return {.name = name, .constant = std::nullopt};
  if (type.text() != "const") type.expected(R"("var" or "const")");
  return {.name = name, .constant = axes[name]["value"].size()};
}

solgemm_dtype common_dtype(const std::vector<Field>& inputs, const Field& output) {
  const std::string dtype = inputs.front()["dtype"].text();
  if (dtype != "float16" && dtype != "bfloat16") {
    inputs.front()["dtype"].expected(R"("float16" or "bfloat16")");
  }
  for (const Field& other : {inputs.back(), output}) {
    if (other["dtype"].text() != dtype) other["dtype"].expected(dtype + " like the first input");
  }
  return dtype == "float16" ? SOLGEMM_F16 : SOLGEMM_BF16;
}

Definition read_definition(const std::string& path) {
  const Source source = read_source(path);
  const Json json = parse(source);
  const Field root(source, json);

  std::vector<Field> inputs = root["inputs"].members();
  const std::vector<Field> outputs = root["outputs"].members();
  if (inputs.size() != 2) root["inputs"].fail("must be two matrices, as in C = A * B^T");
  if (outputs.size() != 1) root["outputs"].fail("must be one matrix, as in C = A * B^T");
  std::ranges::sort(inputs, {}, &Field::offset);

  const auto [m, n] = outputs.front()["shape"].matrix_axes();
  const bool tokens_first = inputs.front()["shape"].matrix_axes()[0] == m;
  const Field& tokens = inputs[tokens_first ? 0 : 1];
  const Field& weights = inputs[tokens_first ? 1 : 0];
  const std::string k = tokens["shape"].matrix_axes()[1];
  for (const auto& [shape, rows] : {std::pair{tokens["shape"], m}, {weights["shape"], n}}) {
    if (shape.matrix_axes() != std::array{rows, k}) {
      shape.expected(fmt::format("[{}, {}] for C = A * B^T", rows, k));
    }
  }
  const solgemm_dtype dtype = common_dtype(inputs, outputs.front());
  if (!is_plain_product(root["reference"].text(), tokens.key(), weights.key())) {
    root["reference"].fail(fmt::format("must return torch.matmul({}, {}.T) and do nothing else",
                                       tokens.key(), weights.key()));
  }
  const Field axes = root["axes"];
  return {
      .m = axis_named(axes, m), .n = axis_named(axes, n), .k = axis_named(axes, k), .dtype = dtype};
}

int64_t size_of(const Axis& axis, const Field& axes) {
  if (!axis.constant) return axes[axis.name].size();
  const std::optional<Field> repeated = axes.find(axis.name);
  if (repeated && repeated->size() != *axis.constant) {
    repeated->expected(fmt::format("{} as in the definition", *axis.constant));
  }
  return *axis.constant;
}

Tolerance tolerance_of(const Field& workload) {
  Tolerance tolerance;
  const std::optional<Field> given = workload.find("tolerance");
  const auto read = [&](const char* key, double& value, double most = INFINITY) {
    if (const auto field = given ? given->find(key) : std::nullopt) value = field->number(most);
  };
  read("max_atol", tolerance.absolute);
  read("max_rtol", tolerance.relative);
  read("required_matched_ratio", tolerance.matched_share, 1);
  read("max_error_cap", tolerance.error_cap);
  return tolerance;
}

Case read_workload(const Source& line, const Definition& definition) {
  const Json json = parse(line);
  const Field workload(line, json);
  const Field axes = workload["axes"];
  const Case problem{.m = size_of(definition.m, axes),
                     .n = size_of(definition.n, axes),
                     .k = size_of(definition.k, axes),
                     .dtype = definition.dtype,
                     .tolerance = tolerance_of(workload)};
  if (const auto inputs = workload.find("inputs")) {
    for (const Field& input : inputs->members()) {
      const auto type = input.find("type");
      if (type && type->text() != "random") type->expected(R"("random")");
    }
  }
  try {
    check_sizes(problem);
  } catch (const std::runtime_error& error) {
    line.fail(0, error.what());
  }
  return problem;
}

}  // namespace

std::vector<Case> read_problem(const std::string& definition_path,
                               const std::string& workloads_path) {
  const Definition definition = read_definition(definition_path);
  const Source workloads = read_source(workloads_path);
  std::vector<Case> cases;
  constexpr std::string_view kBlank = " \t\xef\xbb\xbf";  // a byte order mark may stand alone
  const std::string& text = workloads.text;
  Source line{.path = workloads_path, .text = {}};
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    line.text = text.substr(start, end - start);
    if (line.text.find_first_not_of(kBlank) != std::string::npos) {
      cases.push_back(read_workload(line, definition));
    }
    if (text[end] == '\n') ++line.first_line;
    start = end + 1;
  }
  if (cases.empty()) workloads.fail(0, "the file has no workloads");
  std::ranges::sort(
      cases, {}, [](const Case& problem) { return std::tuple(problem.n, problem.k, problem.m); });
  return cases;
}

}  // namespace solgemm::cli

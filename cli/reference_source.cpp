#include "reference_source.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <utility>

namespace solgemm::cli {
namespace {

constexpr std::array kTransposes{
    ".T", ".mT", ".t()", ".transpose(0,1)", ".transpose(-1,-2)", ".transpose(-2,-1)"};
constexpr std::array kProducts{"torch.matmul({},{})", "torch.mm({},{})", "{}@{}", "{}.matmul({})"};
constexpr std::array kLinears{"torch.nn.functional.linear({},{})", "F.linear({},{})"};

// Removes each stretch from `open` to the next `close`.
void erase_between(std::string& text, std::string_view open, std::string_view close) {
  for (size_t at = text.find(open); at != std::string::npos; at = text.find(open, at)) {
    const size_t end = text.find(close, at + open.size());
    text.erase(at, end == std::string::npos ? end : end + close.size() - at);
  }
}

// From `def run` on, without comments, docstrings, annotations or white space.
std::string bare_function(std::string text) {
  erase_between(text, R"(""")", R"(""")");
  erase_between(text, "#", "\n");
  std::erase_if(text, [](unsigned char letter) { return std::isspace(letter) != 0; });
  erase_between(text, ":torch.Tensor", "");
  erase_between(text, "->torch.Tensor", "");
  const size_t start = text.find("defrun(");
  return start == std::string::npos ? "" : text.substr(start);
}

bool returns(std::string_view body, const std::string& expression) {
  const std::string_view variable = body.substr(0, body.find('='));
  return body == "return" + expression ||
         body == fmt::format("{0}={1}return{0}", variable, expression);
}

}  // namespace

bool is_plain_product(std::string_view python, bool tokens_first) {
  const std::string function = bare_function(std::string(python));
  const size_t comma = function.find(',');
  const size_t close = function.find("):");
  if (close == std::string::npos || comma > close) return false;
  const size_t open = function.find('(');
  std::string tokens = function.substr(open + 1, comma - open - 1);
  std::string weights = function.substr(comma + 1, close - comma - 1);
  if (!tokens_first) std::swap(tokens, weights);

  const auto spelt_as = [&](const char* form, const std::string& right) {
    return returns(function.substr(close + 2), fmt::format(fmt::runtime(form), tokens, right));
  };
  for (const char* transpose : kTransposes) {
    for (const char* product : kProducts) {
      if (spelt_as(product, weights + transpose)) return true;
    }
  }
  return std::ranges::any_of(kLinears, [&](const char* form) { return spelt_as(form, weights); });
}

}  // namespace solgemm::cli

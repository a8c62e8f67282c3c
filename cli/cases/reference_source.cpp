#include "cases/reference_source.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <string_view>

namespace solgemm::cli {
namespace {

constexpr std::array kTransposes{
    ".T", ".mT", ".t()", ".transpose(0,1)", ".transpose(-1,-2)", ".transpose(-2,-1)"};
constexpr std::array kProducts{"torch.matmul({},{})", "torch.mm({},{})", "{}@{}", "{}.matmul({})"};
constexpr std::array kLinears{"torch.nn.functional.linear({},{})", "F.linear({},{})"};

// Without each stretch from `open` to the next `close`.
std::string without(std::string_view text, std::string_view open, std::string_view close) {
  std::string kept;
  for (size_t at = text.find(open); at != std::string_view::npos; at = text.find(open)) {
    kept += text.substr(0, at);
    const size_t end = text.find(close, at + open.size());
    text.remove_prefix(end == std::string_view::npos ? text.size() : end + close.size());
  }
  return kept.append(text);
}

// All that follows `def run(...):`, without comments, docstrings or white space.
std::string bare_body(const std::string& python) {
  std::string text = without(without(python, R"(""")", R"(""")"), "#", "\n");
  std::erase_if(text, [](unsigned char letter) { return std::isspace(letter) != 0; });
  const size_t colon = text.find(':', text.find(')', text.find("defrun(")));
  return colon == std::string::npos ? "" : text.substr(colon + 1);
}

bool returns(std::string_view body, const std::string& expression) {
  const std::string_view variable = body.substr(0, body.find('='));
  return body == "return" + expression ||
         body == fmt::format("{0}={1}return{0}", variable, expression);
}

}  // namespace

bool is_plain_product(const std::string& python, const std::string& tokens,
                      const std::string& weights) {
  const std::string body = bare_body(python);
  const auto spelt_as = [&](const char* form, const std::string& right) {
    return returns(body, fmt::format(fmt::runtime(form), tokens, right));
  };
  for (const char* transpose : kTransposes) {
    for (const char* product : kProducts) {
      if (spelt_as(product, weights + transpose)) return true;
    }
  }
  return std::ranges::any_of(kLinears, [&](const char* form) { return spelt_as(form, weights); });
}

}  // namespace solgemm::cli

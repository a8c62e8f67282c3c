#include "reference_source.h"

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

// Removes each stretch from `open` to the next `close`.
void erase_between(std::string& text, std::string_view open, std::string_view close) {
  for (size_t at = text.find(open); at != std::string::npos; at = text.find(open, at)) {
    const size_t end = text.find(close, at + open.size());
    text.erase(at, end == std::string::npos ? end : end + close.size() - at);
  }
}

// All that follows `def run(...):`, without comments, docstrings or white space.
std::string bare_body(std::string text) {
  erase_between(text, R"(""")", R"(""")");
  erase_between(text, "#", "\n");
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

#include "chat/call_parser.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace fresco::test {
namespace {

/// `§` stands for the string delimiter.
std::string arguments_of(const std::string& text) {
  return parse_call(replace_all(text, "§", {&kDelimiter, 1})).value_or(ToolCall{.arguments = "unreadable"}).arguments;
}

TEST(CallParser, ValuesKeepTheirTypeAndEveryDigit) {
  EXPECT_EQ(arguments_of("call:f{a:123456789012345678901234,b:[1.50,{c:null}],d:§007§,e:007,f:§\"\\n§}"),
            R"({"a":123456789012345678901234,"b":[1.50,{"c":null}],"d":"007","e":"007","f":"\"\\n"})");
}

TEST(CallParser, MendsKnownSlips) {
  for (const char* slip : {R"(call:f({"a": "x", "b": true}))", "call:f(a='x', b=True)", "call:f{a:§x§b:true,}",
                           " call:f { a : x\n b : true }}"}) {
    EXPECT_EQ(arguments_of(slip), R"({"a":"x","b":true})") << slip;
  }
  EXPECT_EQ(arguments_of(R"(call:f{a:'it\'s "C:\dir"\n\u00e9\ud83e'})"),
            "{\"a\":\"it's \\\"C:\\\\dir\\\"\\né\uFFFD\"}");
}

TEST(CallParser, GuessesNothing) {
  for (const char* text : {"", "f{}", "call:{}", "call:f", "call:two words{}", "call:f{a}", "call:f{a:}",
                           "call:f{a:§x}", "call:f{a:[1}", "call:f{a:1", "call:f{} and more"}) {
    EXPECT_EQ(arguments_of(text), "unreadable") << text;
  }
  EXPECT_EQ(arguments_of("call:f{a:" + std::string(1'000'000, '[') + std::string(1'000'000, ']') + "}"), "unreadable");
}

RC_GTEST_PROP(CallParser, WhatItReadsIsAJsonObject, ()) {
  const auto value =
      rc::gen::element<std::string>("§x§", "'\\'", R"("\u1")", "-", "1e999", "2", "[1,", "]", "{b:", "}", " ", "é");
  std::string text = "call:f{";
  for (const auto& part : *rc::gen::resize(4, rc::gen::container<std::vector<std::string>>(value)))
    text += "a:" + part + ",";
  const std::string arguments = arguments_of(text + "}");
  if (arguments != "unreadable") RC_ASSERT(nlohmann::json::parse(arguments).is_object());
}

}  // namespace
}  // namespace fresco::test

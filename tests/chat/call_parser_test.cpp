#include "chat/call_parser.h"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace fresco::test {
namespace {

/// `§` stands for the string delimiter.
std::string arguments_of(const std::string& text, bool closed = true) {
  return parse_arguments(replace_all(text, "§", {&kDelimiter, 1}), closed).value_or("unreadable");
}

TEST(CallParser, ValuesKeepTheirTypeAndEveryDigit) {
  EXPECT_EQ(arguments_of("{a:123456789012345678901234,b:[1.50,{c:null}],d:§007§,e:007,f:§\"\\n§}"),
            R"({"a":123456789012345678901234,"b":[1.50,{"c":null}],"d":"007","e":"007","f":"\"\\n"})");
}

TEST(CallParser, MendsKnownSlips) {
  for (const char* slip : {R"(({"a": "x", "b": true}))", "(a='x', b=True)", "{a:§x§b:true,}", "{ a : x\n b : true }}",
                           "{a:x§,b:true}", "{a:§x§,b:true"}) {
    EXPECT_EQ(arguments_of(slip), R"({"a":"x","b":true})") << slip;
  }
  EXPECT_EQ(arguments_of(R"({a:'it\'s "C:\dir"\n\u00e9\ud83e'})"), "{\"a\":\"it's \\\"C:\\\\dir\\\"\\né\uFFFD\"}");
}

TEST(CallParser, MendsOneLostDelimiter) {
  EXPECT_EQ(arguments_of("{n:1,a:1, 2 and 3§}"), R"({"n":1,"a":"1, 2 and 3"})");
  EXPECT_EQ(arguments_of("{a:[§x§,y z§],b:§w§}"), R"({"a":["x","y z"],"b":"w"})");
  EXPECT_EQ(arguments_of("{a:word,b:§x, then {y}}"), R"({"a":"word","b":"x, then {y}"})");
  EXPECT_EQ(arguments_of("{a:{b:[§x]}}\n"), R"({"a":{"b":["x"]}})");
}

TEST(CallParser, KeysMayHoldPunctuation) {
  EXPECT_EQ(arguments_of("{a (b):1,c:d:§x§,e[0]:2,f:g:{h:i:true},j=k:[]}"),
            R"json({"a (b)":1,"c:d":"x","e[0]":2,"f:g":{"h:i":true},"j=k":[]})json");
  EXPECT_EQ(arguments_of("{at:12:30,url:http://a:80}"), R"({"at":"12:30","url":"http://a:80"})");
}

TEST(CallParser, GuessesNothing) {
  for (const char* text : {"", "{a}", "{a:}", "{a:[1}", "{a:{b:1", "{} and more", "{a:§x,b:2}", "{a:[§x,y]}",
                           "{a:[x,y§]}", "{a:x,b:y§}", "{a:§if (x) {y}", "{a:Note:§,b:2}", "{a:§x", "{a:1 b:§y§}"}) {
    EXPECT_EQ(arguments_of(text), "unreadable") << text;
  }
  for (const char* text : {"{a:1", "{a:§x}"}) EXPECT_EQ(arguments_of(text, false), "unreadable") << text;
  EXPECT_EQ(arguments_of("{a:" + std::string(1'000'000, '[') + std::string(1'000'000, ']') + "}"), "unreadable");
}

RC_GTEST_PROP(CallParser, WhatItReadsIsAJsonObject, ()) {
  const auto value = rc::gen::element<std::string>("§x§", "'\\'", R"("\u1")", "-", "1e999", "2", "[1,", "]", "{b:", "}",
                                                   " ", "é", "§", ":", "(");
  std::string text = "{";
  for (const auto& part : *rc::gen::resize(4, rc::gen::container<std::vector<std::string>>(value)))
    text += "a:" + part + ",";
  const std::string arguments = arguments_of(text + "}");
  if (arguments != "unreadable") RC_ASSERT(nlohmann::json::parse(arguments).is_object());
}

}  // namespace
}  // namespace fresco::test

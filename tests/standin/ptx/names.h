// What each name means at one point of a module. Every pair of braces is a scope.
#pragma once
#include "ptx/code.h"

namespace standin {

class Names {
  public:
    Names();

    void open_scope() { scopes_.emplace_back(); }
    void close_scope() { scopes_.pop_back(); }

    void define(std::string_view name, Operand value);
    void define_shared(std::string_view name, int variable);
    // With `is_family`, as in `.reg .b32 %r<9>`, the name may be followed by a number.
    void define_register(std::string_view name, bool is_family, bool is_predicate);

    // A register gets its slot in `function` when it is first used.
    Operand look_up(std::string_view name, Function &function);

  private:
    struct Meaning {
        enum { value, shared_variable, unused_register } is = value;
        Operand operand = {};
        int variable = 0;
    };
    using Scope = std::map<std::string, Meaning, std::less<>>;

    std::vector<Scope> scopes_;
};

}  // namespace standin

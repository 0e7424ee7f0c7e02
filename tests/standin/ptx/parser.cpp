// Reads a module's variables, and its functions' headings and bodies.
#include "ptx/parser.h"

#include <algorithm>
#include <cstring>

#include "device/memory.h"
#include "instructions/definitions.h"
#include "ptx/declarations.h"
#include "ptx/names.h"

namespace standin {
namespace {

class Parser {
  public:
    Parser(std::string_view text, Module &module) : tokens_(text), module_(module) {}

    void parse() {
        while (!tokens_.at_end()) {
            std::string_view word = tokens_.take();
            if (word == ".entry" || word == ".func") {
                parse_function(word == ".entry");
            } else if (word == ".global" || word == ".const") {
                parse_device_variable();
            } else if (word == ".shared") {
                parse_shared_variable();
            } else if (word == ".section") {
                tokens_.skip_past("}");
            }
        }
    }

  private:
    // A branch whose label may be still to come.
    struct Jump {
        size_t from;
        size_t choice;
        std::string_view label;
    };

    Tokens tokens_;
    Module &module_;
    Names names_;
    Function *function_ = nullptr;
    size_t frame_end_ = 0;
    std::vector<Jump> open_jumps_;
    std::map<std::string_view, std::vector<std::string_view>> jump_tables_;

    // Variables.

    void parse_device_variable() {
        Declaration declaration = take_declaration(tokens_);
        u64 address = memory::allocate(declaration.size, memory::Use::variable);
        if (!address) throw Unsupported{"the variable " + declaration.name};
        module_.variables[declaration.name] = {.offset = address, .size = declaration.size};
        names_.define(declaration.name, {.plus = address});

        size_t step = declaration.type.bytes();
        while (!tokens_.take_if(";")) {
            if (tokens_.take_if("=") || tokens_.take_if("{") || tokens_.take_if("}") || tokens_.take_if(",")) continue;
            u64 value = take_initial_value(declaration.type);
            std::memcpy(memory::bytes_at(address, step), &value, step);
            address += step;
        }
    }

    // A number, or the address of another variable.
    u64 take_initial_value(Type type) {
        if (is_number(tokens_.peek())) return take_number(tokens_, type);
        if (tokens_.take_if("generic")) tokens_.take();
        std::string name(tokens_.take());
        if (!module_.variables.contains(name)) throw Unsupported{"a variable that is set with " + name};
        tokens_.take_if(")");
        u64 offset = tokens_.take_if("+") ? take_number(tokens_, type) : 0;
        return module_.variables[name].offset + offset;
    }

    void parse_shared_variable() {
        Declaration declaration = take_declaration(tokens_);
        names_.define_shared(declaration.name, module_.shared_variables.size());
        module_.shared_variables.push_back({declaration.size, declaration.alignment});
    }

    Place place_in_frame(const Declaration &declaration) {
        Place place = place_after(frame_end_, declaration.size, declaration.alignment);
        function_->frame_bytes = std::max(function_->frame_bytes, frame_end_);
        names_.define(declaration.name, {.slot = FRAME, .plus = place.offset});
        return place;
    }

    Place place_in_launch(const Declaration &declaration) {
        Place place = place_after(function_->parameter_bytes, declaration.size, declaration.alignment);
        names_.define(declaration.name, {.plus = PARAMETER_WINDOW + place.offset});
        return place;
    }

    void parse_registers() {
        bool is_predicate = tokens_.take().ends_with(".pred");
        do {
            std::string_view name = tokens_.take();
            bool is_family = tokens_.take_if("<");
            if (is_family) tokens_.skip_past(">");
            names_.define_register(name, is_family, is_predicate);
        } while (tokens_.take_if(","));
    }

    // Functions.

    std::vector<Declaration> take_parameters() {
        std::vector<Declaration> parameters;
        if (!tokens_.take_if("(")) return parameters;
        while (!tokens_.take_if(")")) {
            tokens_.take_if(",");
            if (!tokens_.take_if(".param")) throw Unsupported{"a parameter in " + std::string(tokens_.peek())};
            parameters.push_back(take_declaration(tokens_));
        }
        return parameters;
    }

    void parse_function(bool is_kernel) {
        std::vector<Declaration> returned = take_parameters();
        std::string name(tokens_.take());
        function_ = &module_.functions[name];
        *function_ = {.name = name, .is_kernel = is_kernel};
        frame_end_ = 0;

        names_.open_scope();
        for (const Declaration &each : returned) function_->returned.push_back(place_in_frame(each));
        for (const Declaration &each : take_parameters()) {
            function_->parameters.push_back(is_kernel ? place_in_launch(each) : place_in_frame(each));
        }
        while (tokens_.peek() != "{" && tokens_.peek() != ";") {
            std::string_view word = tokens_.take();
            if (word == ".maxntid" || word == ".reqntid") parse_launch_bound();
        }
        if (tokens_.take() == "{") {
            parse_scope();
            function_->code.push_back(decode("ret"));
        } else if (name == "__assertfail") {
            function_->code.push_back(decode(name));
        } else {
            function_->refusal = name;  // Unless its body comes later.
        }
        names_.close_scope();
    }

    void parse_launch_bound() {
        function_->launch_bound = 1;
        do {
            function_->launch_bound *= parse_integer(tokens_.take());
        } while (tokens_.take_if(","));
    }

    // Reads up to the closing brace.
    void parse_scope() {
        std::map<std::string_view, size_t> labels;
        std::vector<Jump> outer_jumps;
        outer_jumps.swap(open_jumps_);
        size_t outer_frame_end = frame_end_;
        names_.open_scope();
        while (!tokens_.take_if("}")) {
            if (tokens_.take_if("{")) {
                parse_scope();
            } else if (tokens_.peek(1) == ":" && tokens_.peek(2) != ".branchtargets") {
                labels[tokens_.take()] = function_->code.size();
                tokens_.take();
            } else {
                parse_statement_or_refuse();
            }
        }
        names_.close_scope();
        frame_end_ = outer_frame_end;

        for (const Jump &jump : open_jumps_) {
            if (labels.contains(jump.label)) {
                function_->code[jump.from].jumps[jump.choice] = labels[jump.label];
            } else {
                outer_jumps.push_back(jump);
            }
        }
        open_jumps_.swap(outer_jumps);
    }

    // Statements. Each function leaves the semicolon.

    void parse_statement_or_refuse() {
        try {
            parse_statement();
        } catch (const Unsupported &unsupported) {
            if (function_->refusal.empty()) function_->refusal = unsupported.what;
        }
        tokens_.skip_past(";");
    }

    void parse_statement() {
        if (tokens_.peek() == ";" || tokens_.peek() == ".pragma") return;
        if (tokens_.take_if(".reg") || tokens_.peek().starts_with(".reg.")) {  // Inline PTX may leave out the space.
            parse_registers();
        } else if (tokens_.take_if(".local") || tokens_.take_if(".param")) {
            place_in_frame(take_declaration(tokens_));
        } else if (tokens_.take_if(".shared")) {
            parse_shared_variable();
        } else if (tokens_.peek(1) == ":") {
            parse_jump_table();
        } else {
            function_->code.push_back(take_instruction());
        }
    }

    void parse_jump_table() {
        std::vector<std::string_view> &table = jump_tables_[tokens_.take()];
        table.clear();
        tokens_.skip_past(".branchtargets");
        do {
            table.push_back(tokens_.take());
        } while (tokens_.take_if(","));
    }

    Instruction take_instruction() {
        std::optional<Operand> guard;
        if (tokens_.take_if("@")) guard = take_operand({});
        Instruction instruction = decode(tokens_.take());
        if (guard) instruction.guard = *guard;

        if (instruction.name.starts_with("bra")) {
            add_jump(instruction, tokens_.take());
        } else if (instruction.name.starts_with("brx")) {
            take_operands(instruction.inputs, instruction.type);
            tokens_.skip_past(",");
            for (std::string_view label : jump_tables_[tokens_.take()]) add_jump(instruction, label);
        } else if (instruction.name.starts_with("call")) {
            parse_call(instruction);
        } else {
            parse_operands(instruction);
        }
        return instruction;
    }

    void add_jump(Instruction &instruction, std::string_view label) {
        open_jumps_.push_back({.from = function_->code.size(), .choice = instruction.jumps.size(), .label = label});
        instruction.jumps.push_back(0);
    }

    // `call (result), name, (arguments)`, where either list may be missing.
    void parse_call(Instruction &instruction) {
        if (tokens_.peek() == "(") {
            take_operands(instruction.results, {});
            tokens_.skip_past(",");
        }
        std::string name(tokens_.take());
        if (!module_.functions.contains(name)) throw Unsupported{"a call through a pointer"};
        instruction.callee = &module_.functions[name];
        if (tokens_.take_if(",")) take_operands(instruction.inputs, {});
    }

    void parse_operands(Instruction &instruction) {
        if (tokens_.peek() == ";") return;
        bool is_barrier = instruction.name.starts_with("bar");
        bool is_reducing_barrier = is_barrier && instruction.name.find(".red") != std::string::npos;
        bool has_result = tokens_.peek() != "[" && (!is_barrier || is_reducing_barrier);
        take_operands(has_result ? instruction.results : instruction.inputs, instruction.type);
        while (tokens_.take_if(",")) {
            if (tokens_.peek().starts_with("%clock") || tokens_.peek() == "%globaltimer") {
                instruction.run = read_clock;
                return;
            }
            take_operands(instruction.inputs, instruction.type);
        }
        if (instruction.waits == Waits::for_block && instruction.inputs.size() > (is_reducing_barrier ? 2 : 1)) {
            throw Unsupported{instruction.name + " for a part of a block"};
        }
    }

    // What stands between two commas: `a`, `[a+4]`, `p|q`, `{a, b}` or `(a, b)`.
    void take_operands(std::vector<Operand> &operands, Type type) {
        if (tokens_.take_if("{") || tokens_.take_if("(")) {
            while (!tokens_.take_if("}") && !tokens_.take_if(")")) {
                operands.push_back(take_operand(type));
                tokens_.take_if(",");
            }
            return;
        }
        tokens_.take_if("[");
        do {
            operands.push_back(take_operand(type));
        } while (tokens_.take_if("|"));
        tokens_.take_if("]");
        if (tokens_.peek() != "," && tokens_.peek() != ";") {
            throw Unsupported{"an operand with " + std::string(tokens_.peek())};
        }
    }

    Operand take_operand(Type type) {
        if (is_number(tokens_.peek())) return {.plus = take_number(tokens_, type)};
        bool is_negated = tokens_.take_if("!");
        Operand operand = names_.look_up(tokens_.take(), *function_);
        operand.plus += is_negated;
        if (tokens_.take_if("+") || tokens_.peek() == "-") operand.plus += take_number(tokens_, {});
        return operand;
    }
};

}  // namespace

void parse_module(std::string_view text, Module &module) { Parser(text, module).parse(); }

}  // namespace standin

// Finds the definition for an instruction's name. Every word of the name must be known, so nothing runs half right.
#include <algorithm>
#include <cfenv>

#include "instructions/definitions.h"
#include "ptx/tokens.h"

namespace standin {
namespace {

using Words = std::vector<std::string_view>;

// These change nothing where there are no caches, one thread runs at a time, and every result is rounded well.
constexpr std::string_view HINTS =
    "weak relaxed acquire release acq_rel sc cta cluster gpu gl sys sync aligned "
    "nc ca cg cs lu cv wb wt L1 L2 L2::64B L2::128B L2::256B L2::evict_normal L2::evict_first L2::evict_last "
    "L1::evict_normal L1::evict_unchanged L1::evict_first L1::evict_last L1::no_allocate "
    "rn approx full noftz";

struct Comparison {
    std::string_view name;
    int true_orders;
};

constexpr Comparison COMPARISONS[] = {
    {"eq", EQUAL},
    {"ne", LESS | GREATER},
    {"lt", LESS},
    {"le", LESS | EQUAL},
    {"gt", GREATER},
    {"ge", GREATER | EQUAL},
    {"lo", LESS},
    {"ls", LESS | EQUAL},
    {"hi", GREATER},
    {"hs", GREATER | EQUAL},
    {"equ", UNORDERED | EQUAL},
    {"neu", UNORDERED | LESS | GREATER},
    {"ltu", UNORDERED | LESS},
    {"leu", UNORDERED | LESS | EQUAL},
    {"gtu", UNORDERED | GREATER},
    {"geu", UNORDERED | GREATER | EQUAL},
    {"num", LESS | EQUAL | GREATER},
    {"nan", UNORDERED},
};

Words split(std::string_view text, char separator) {
    Words words;
    while (!text.empty()) {
        words.push_back(text.substr(0, text.find(separator)));
        text.remove_prefix(std::min(words.back().size() + 1, text.size()));
    }
    return words;
}

bool is_among(std::string_view word, std::string_view list) {
    Words words = split(list, ' ');
    return std::find(words.begin(), words.end(), word) != words.end();
}

// Notes the types in the instruction, and returns the words that are neither types nor hints.
Words take_types(Instruction &instruction) {
    Words others;
    bool is_first = true;
    for (std::string_view word : split(instruction.name, '.')) {
        if (std::optional<Type> type = parse_type(word)) {
            if (is_first) instruction.first_type = *type;
            instruction.type = *type;
            is_first = false;
        } else if (word == "shared::cta" || word == "param::entry" || word == "param::func") {
            others.push_back(word.substr(0, word.find(':')));
        } else if (!is_among(word, HINTS)) {
            others.push_back(word);
        }
    }
    return others;
}

// Of the definitions that the words start with, the longest wins: `bar.warp` before `bar`.
const Definition *find_definition(const Words &words, Type type) {
    const Definition *best = nullptr;
    Takes wrong_types = type.is_float() ? Takes::integers : Takes::floats;
    std::string name;
    for (std::string_view word : words) {
        name += word;
        for (Definitions table :
             {ACCESS_INSTRUCTIONS, BIT_INSTRUCTIONS, COLLECTIVE_INSTRUCTIONS, COMPARISON_INSTRUCTIONS,
              CONTROL_INSTRUCTIONS, CONVERSION_INSTRUCTIONS, FLOAT_INSTRUCTIONS, INTEGER_INSTRUCTIONS}) {
            for (const Definition &definition : table) {
                if (definition.name == name && definition.takes != wrong_types) best = &definition;
            }
        }
        name += '.';
    }
    return best;
}

void add_modifier(Instruction &instruction, std::string_view word, const Definition &definition) {
    if (is_among(word, definition.modifiers)) {
        instruction.modifiers.set(modifier_number(word));
        return;
    }
    for (const Comparison &comparison : COMPARISONS) {
        if (comparison.name == word && definition.name.starts_with("set")) {
            instruction.true_orders = comparison.true_orders;
            return;
        }
    }
    throw Unsupported{instruction.name};
}

void run_with_rounding(Thread &thread, const Instruction &instruction) {
    if (instruction.has("rz")) std::fesetround(FE_TOWARDZERO);
    if (instruction.has("rm")) std::fesetround(FE_DOWNWARD);
    if (instruction.has("rp")) std::fesetround(FE_UPWARD);
    instruction.inner(thread, instruction);
    std::fesetround(FE_TONEAREST);
}

// The scheduler runs `inner` when the others have come.
void wait_for_others(Thread &thread, const Instruction &instruction) {
    thread.state = instruction.waits == Waits::for_block ? Thread::waiting_for_block : Thread::waiting_for_warp;
}

Instruction decode_anew(std::string_view name) {
    Instruction instruction{.name = std::string(name)};
    Words words = take_types(instruction);
    const Definition *definition = find_definition(words, instruction.type);
    if (!definition) throw Unsupported{instruction.name};
    for (size_t index = split(definition->name, '.').size(); index < words.size(); index++) {
        add_modifier(instruction, words[index], *definition);
    }

    instruction.run = definition->run;
    instruction.inner = definition->run;
    instruction.waits = definition->waits;
    // Older reductions count on a warp's lanes going through volatile shared memory in step.
    if (instruction.has("volatile") && instruction.has("shared")) instruction.waits = Waits::for_warp;
    if (instruction.waits != Waits::never) instruction.run = wait_for_others;
    if (instruction.has("rz") || instruction.has("rm") || instruction.has("rp")) instruction.run = run_with_rounding;
    return instruction;
}

}  // namespace

Instruction decode(std::string_view name) {
    static std::map<std::string, Instruction> known;
    std::string key(name);
    if (!known.contains(key)) known[key] = decode_anew(name);
    return known[key];
}

}  // namespace standin

#include "ptx/names.h"

namespace standin {
namespace {

struct SpecialRegister {
    std::string_view name;
    int slot;
};

// Blocks run one at a time, all on multiprocessor 0.
constexpr SpecialRegister SPECIAL_REGISTERS[] = {
    {"_", DISCARD},
    {"%tid.x", TID},
    {"%tid.y", TID + 1},
    {"%tid.z", TID + 2},
    {"%ntid.x", NTID},
    {"%ntid.y", NTID + 1},
    {"%ntid.z", NTID + 2},
    {"%ctaid.x", CTAID},
    {"%ctaid.y", CTAID + 1},
    {"%ctaid.z", CTAID + 2},
    {"%nctaid.x", NCTAID},
    {"%nctaid.y", NCTAID + 1},
    {"%nctaid.z", NCTAID + 2},
    {"%laneid", LANE_ID},
    {"%warpid", WARP_ID},
    {"%smid", ZERO},
    {"%lanemask_eq", LANES_EQUAL},
    {"%lanemask_lt", LANES_BELOW},
    {"%lanemask_le", LANES_UP_TO},
    {"%lanemask_gt", LANES_ABOVE},
    {"%lanemask_ge", LANES_FROM},
    {"%dynamic_smem_size", DYNAMIC_SHARED_SIZE},
};

std::string family_key(std::string_view stem) { return std::string(stem) + "<>"; }

}  // namespace

Names::Names() {
    open_scope();
    for (const SpecialRegister &special : SPECIAL_REGISTERS) define(special.name, {.slot = special.slot});
    define("WARP_SZ", {.plus = WARP_SIZE});
}

void Names::define(std::string_view name, Operand value) { scopes_.back()[std::string(name)] = {.operand = value}; }

void Names::define_shared(std::string_view name, int variable) {
    scopes_.back()[std::string(name)] = {.is = Meaning::shared_variable, .variable = variable};
}

void Names::define_register(std::string_view name, bool is_family, bool is_predicate) {
    std::string key = is_family ? family_key(name) : std::string(name);
    scopes_.back()[key] = {.is = Meaning::unused_register, .operand = {.is_predicate = is_predicate}};
}

Operand Names::look_up(std::string_view name, Function &function) {
    std::string family = family_key(name.substr(0, name.find_last_not_of("0123456789") + 1));
    for (size_t depth = scopes_.size(); depth-- > 0;) {
        Scope &scope = scopes_[depth];
        auto found = scope.find(name);
        if (found == scope.end()) found = scope.find(family);
        if (found == scope.end()) continue;

        Meaning meaning = found->second;
        if (meaning.is == Meaning::unused_register) {
            meaning.operand.slot = function.slots++;
            scope[std::string(name)] = {.operand = meaning.operand};
        } else if (meaning.is == Meaning::shared_variable) {
            int &slot = function.shared_slots[meaning.variable];
            if (!slot) slot = function.slots++;
            meaning.operand.slot = slot;
        }
        return meaning.operand;
    }
    throw Unsupported{std::string(name)};
}

}  // namespace standin

// What a warp's lanes or a block's threads do together. Each function runs for one thread, once the others have come.
#include "instructions/definitions.h"

namespace standin {
namespace {

u32 lanes_that_offer(u64 value, const Meeting &meeting) {
    u32 lanes = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        if (meeting.includes(lane) && meeting.offers[lane] == value) lanes |= 1u << lane;
    }
    return lanes;
}

// The third input has the last lane that may be read, and above it a mask that cuts the warp into segments.
void shfl(Thread &thread, const Instruction &instruction) {
    const Meeting &meeting = thread.block->meeting;
    int lane = thread.lane();
    int distance = thread.raw(instruction, 1) % WARP_SIZE;
    int clamp = thread.raw(instruction, 2) % WARP_SIZE;
    int segment_mask = (thread.raw(instruction, 2) >> 8) % WARP_SIZE;
    int segment_start = lane & segment_mask;
    int limit = segment_start | (clamp & ~segment_mask);

    int source = segment_start | (distance & ~segment_mask);
    if (instruction.has("up")) source = lane - distance;
    if (instruction.has("down")) source = lane + distance;
    if (instruction.has("bfly")) source = lane ^ distance;
    bool is_in_range = instruction.has("up") ? source >= limit : source <= limit;

    // What a lane that is not there gives is undefined.
    thread.write(instruction, meeting.offers[is_in_range && meeting.includes(source) ? source : lane]);
    if (instruction.results.size() > 1) thread.write(instruction, is_in_range, 1);
}

void vote(Thread &thread, const Instruction &instruction) {
    const Meeting &meeting = thread.block->meeting;
    u32 ayes = 0;
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        if (meeting.includes(lane) && (meeting.offers[lane] & 1)) ayes |= 1u << lane;
    }
    if (instruction.has("ballot")) thread.write(instruction, ayes);
    if (instruction.has("any")) thread.write(instruction, ayes != 0);
    if (instruction.has("all")) thread.write(instruction, ayes == meeting.lanes);
    if (instruction.has("uni")) thread.write(instruction, ayes == 0 || ayes == meeting.lanes);
}

void match(Thread &thread, const Instruction &instruction) {
    const Meeting &meeting = thread.block->meeting;
    u32 alike = lanes_that_offer(meeting.offers[thread.lane()], meeting);
    bool all_are_alike = alike == meeting.lanes;
    thread.write(instruction, instruction.has("any") || all_are_alike ? alike : 0);
    if (instruction.results.size() > 1) thread.write(instruction, all_are_alike, 1);
}

void redux(Thread &thread, const Instruction &instruction) {
    const Meeting &meeting = thread.block->meeting;
    u64 result = meeting.offers[thread.lane()];
    for (int lane = 0; lane < WARP_SIZE; lane++) {
        if (meeting.includes(lane) && lane != thread.lane())
            result = combine(result, meeting.offers[lane], instruction);
    }
    thread.write(instruction, result);
}

void activemask(Thread &thread, const Instruction &instruction) {
    thread.write(instruction, thread.block->meeting.lanes);
}

void bar_red(Thread &thread, const Instruction &instruction) {
    const Block &block = *thread.block;
    if (instruction.has("popc")) thread.write(instruction, block.true_at_barrier);
    if (instruction.has("or")) thread.write(instruction, block.true_at_barrier > 0);
    if (instruction.has("and")) thread.write(instruction, block.true_at_barrier == block.at_barrier);
}

constexpr Definition COLLECTIVE_TABLE[] = {
    {"shfl", shfl, "up down bfly idx", Takes::any_type, Waits::for_members},
    {"vote", vote, "ballot any all uni", Takes::any_type, Waits::for_members},
    {"match", match, "any all", Takes::any_type, Waits::for_members},
    {"redux", redux, "add min max and or xor", Takes::integers, Waits::for_members},
    {"bar.warp", do_nothing, "", Takes::any_type, Waits::for_members},
    {"activemask", activemask, "", Takes::any_type, Waits::for_warp},
    {"bar", do_nothing, "", Takes::any_type, Waits::for_block},
    {"barrier", do_nothing, "", Takes::any_type, Waits::for_block},
    {"bar.red", bar_red, "popc and or", Takes::any_type, Waits::for_block},
    {"barrier.red", bar_red, "popc and or", Takes::any_type, Waits::for_block},
};

}  // namespace

const Definitions COLLECTIVE_INSTRUCTIONS = COLLECTIVE_TABLE;

}  // namespace standin

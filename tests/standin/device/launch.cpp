// The order in which threads run. Blocks go one after another, and so do a block's warps and a warp's lanes. Each
// thread runs until it must wait for others. So a missing barrier usually shows, but not every race does.
#include "device/launch.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "device/memory.h"
#include "device/thread.h"

namespace standin {
namespace {

using Warp = std::span<Thread>;

constexpr char FRESH_SHARED_BYTE = '\xFF';  // As floats, these are NaN.
constexpr int STEPS_THAT_MEAN_SPINNING = 1000;

inline void step(Thread &thread) {
    const Instruction &instruction = *thread.next++;
    if (thread.value(instruction.guard) & 1) instruction.run(thread, instruction);
}

void run_until_it_waits(Thread &thread) {
    while (thread.state == Thread::running) {
        ticks++;
        step(thread);
    }
}

void resume(Thread &thread) {
    thread.state = Thread::running;
    thread.stopped_at().inner(thread, thread.stopped_at());
}

// Warps.

u32 members_named_by(const Thread &thread) { return thread.value(thread.stopped_at().inputs.back()); }

// Lanes that name the same members meet even if they are in different branches.
bool wait_for_the_same(const Thread &one, const Thread &other) {
    const Instruction &mine = one.stopped_at();
    const Instruction &theirs = other.stopped_at();
    if (mine.waits != Waits::for_members) return &mine == &theirs;
    return mine.inner == theirs.inner && members_named_by(one) == members_named_by(other);
}

struct Group {
    u32 lanes = 0;
    bool is_complete = true;
    const Instruction *place = nullptr;
};

Group group_of(const Thread &thread, Warp warp) {
    Group group{.place = &thread.stopped_at()};
    u32 needed = group.place->waits == Waits::for_members ? members_named_by(thread) : 0;
    for (const Thread &other : warp) {
        u32 bit = 1u << other.lane();
        if (other.state == Thread::waiting_for_warp && wait_for_the_same(thread, other)) {
            group.lanes |= bit;
        } else if (other.state != Thread::done && (needed & bit)) {
            group.is_complete = false;
        }
    }
    return group;
}

// The group that is earliest in the code goes first, so that lanes that have parted can join again. One whose members
// never all come is undefined on a GPU, and here goes on without them.
u32 next_lanes_to_meet(Warp warp) {
    Group best;
    u32 seen = 0;
    for (const Thread &thread : warp) {
        if (thread.state != Thread::waiting_for_warp || (seen >> thread.lane() & 1)) continue;
        Group group = group_of(thread, warp);
        seen |= group.lanes;
        bool is_better = group.is_complete == best.is_complete ? group.place < best.place : group.is_complete;
        if (!best.lanes || is_better) best = group;
    }
    return best.lanes;
}

// Returns when every lane has ended or waits at the block's barrier.
void run_warp(Warp warp, Meeting &meeting) {
    while (true) {
        for (Thread &thread : warp) run_until_it_waits(thread);
        meeting.lanes = next_lanes_to_meet(warp);
        if (!meeting.lanes) return;
        for (Thread &thread : warp) {
            if (!meeting.includes(thread.lane()) || thread.stopped_at().inputs.empty()) continue;
            meeting.offers[thread.lane()] = thread.integer(thread.stopped_at(), 0);
        }
        for (Thread &thread : warp) {
            if (meeting.includes(thread.lane())) resume(thread);
        }
    }
}

// Blocks.

void run_block(Block &block, std::span<Thread> threads) {
    do {
        for (size_t first = 0; first < threads.size(); first += WARP_SIZE) {
            run_warp(threads.subspan(first, std::min<size_t>(WARP_SIZE, threads.size() - first)), block.meeting);
        }
        block.at_barrier = 0;
        block.true_at_barrier = 0;
        for (Thread &thread : threads) {
            if (thread.state != Thread::waiting_for_block) continue;
            block.at_barrier++;
            block.true_at_barrier += thread.value(thread.stopped_at().inputs.back()) & 1;
        }
        for (Thread &thread : threads) {
            if (thread.state == Thread::waiting_for_block) resume(thread);
        }
    } while (block.at_barrier);
}

Block new_block(Launch &launch) {
    size_t shared_bytes = launch.kernel->dynamic_shared_offset + launch.dynamic_shared_bytes;
    return {.launch = launch, .shared = std::vector<char>(shared_bytes, FRESH_SHARED_BYTE)};
}

void set_position(u64 *position, u64 *sizes, u64 number, Size size) {
    position[0] = number % size.x;
    position[1] = number / size.x % size.y;
    position[2] = number / size.x / size.y;
    sizes[0] = size.x;
    sizes[1] = size.y;
    sizes[2] = size.z;
}

void start_thread(Thread &thread, u64 number, Block &block, u64 block_number) {
    thread.state = Thread::running;
    thread.block = &block;
    thread.local.clear();
    thread.callers.clear();
    thread.enter(*block.launch.kernel->function);

    u64 *registers = thread.registers.data();
    set_position(registers + TID, registers + NTID, number, block.launch.block);
    set_position(registers + CTAID, registers + NCTAID, block_number, block.launch.grid);
    registers[LANE_ID] = number % WARP_SIZE;
    registers[WARP_ID] = number / WARP_SIZE;
    registers[LANES_EQUAL] = 1ull << registers[LANE_ID];
    registers[LANES_BELOW] = registers[LANES_EQUAL] - 1;
    registers[LANES_UP_TO] = registers[LANES_BELOW] | registers[LANES_EQUAL];
    registers[LANES_ABOVE] = ~registers[LANES_UP_TO];
    registers[LANES_FROM] = ~registers[LANES_BELOW];
    registers[DYNAMIC_SHARED_SIZE] = block.launch.dynamic_shared_bytes;
}

bool is_given_host_memory(const Launch &launch) {
    for (Place place : launch.kernel->function->parameters) {
        u64 address = 0;
        if (place.size == sizeof address) std::memcpy(&address, &launch.parameters[place.offset], sizeof address);
        const memory::Allocation *allocation = memory::allocation_at(address, 1);
        if (allocation && allocation->is_on_host()) return true;
    }
    return false;
}

bool writes_memory(const Instruction &instruction) {
    const std::string &name = instruction.name;
    return name.starts_with("st.") || name.starts_with("atom.") || name.starts_with("red.");
}

}  // namespace

void run_grid(Launch &launch) {
    std::vector<Thread> threads(launch.block.count());
    for (u64 block_number = 0; block_number < launch.grid.count(); block_number++) {
        Block block = new_block(launch);
        for (u64 number = 0; number < threads.size(); number++) {
            start_thread(threads[number], number, block, block_number);
        }
        run_block(block, threads);
    }
}

// Rehearses the first thread, which is spinning if it goes on and on and only reads.
bool waits_for_host(Launch &launch) {
    if (!is_given_host_memory(launch)) return false;
    Block block = new_block(launch);
    Thread thread;
    start_thread(thread, 0, block, 0);
    try {
        for (int steps = 0; steps < STEPS_THAT_MEAN_SPINNING; steps++) {
            if (thread.state != Thread::running || writes_memory(*thread.next)) return false;
            step(thread);
        }
    } catch (Fault) {
        return false;
    }
    return true;
}

}  // namespace standin

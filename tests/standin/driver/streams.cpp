// Streams, events, and waiting for them.
#include <set>

#include "driver/context.h"
#include "driver/queue.h"

using namespace standin;

namespace {

constexpr double NS_PER_MS = 1e6;

struct Event {
    bool has_timing = true;
    bool is_recorded = false;
    int records_in_queue = 0;
    u64 at_ns = 0;
};

std::set<CUstream> streams = {nullptr, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};
std::map<CUevent, Event> events;

}  // namespace

bool queue::is_stream(CUstream stream) { return streams.contains(stream); }

CUresult cuCtxSynchronize() {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    return queue::finish();
}

CUresult cuStreamCreate(CUstream *stream, unsigned) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    *stream = new_handle<CUstream>();
    streams.insert(*stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    return stream && streams.erase(stream) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuStreamSynchronize(CUstream stream) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!queue::is_stream(stream)) return CUDA_ERROR_INVALID_HANDLE;
    return queue::finish();
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    *event = new_handle<CUevent>();
    events[*event] = {.has_timing = !(flags & CU_EVENT_DISABLE_TIMING)};
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    return events.erase(event) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!events.contains(event) || !queue::is_stream(stream)) return CUDA_ERROR_INVALID_HANDLE;
    events[event].is_recorded = true;
    events[event].records_in_queue++;
    queue::add([event] {
        if (!events.contains(event)) return;
        events[event].records_in_queue--;
        events[event].at_ns = queue::now_ns();
    });
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent event) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!events.contains(event)) return CUDA_ERROR_INVALID_HANDLE;
    return queue::finish();
}

// A host that polls is told once that the work is not ready.
CUresult cuEventQuery(CUevent event) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    if (!events.contains(event)) return CUDA_ERROR_INVALID_HANDLE;
    if (!events[event].records_in_queue) return CUDA_SUCCESS;
    queue::finish();
    return CUDA_ERROR_NOT_READY;
}

CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
    if (CUresult error = begin_call_in_context(__func__)) return error;
    for (CUevent event : {start, end}) {
        bool is_usable = events.contains(event) && events[event].is_recorded && events[event].has_timing;
        if (!is_usable) return CUDA_ERROR_INVALID_HANDLE;
    }
    if (events[start].records_in_queue || events[end].records_in_queue) return CUDA_ERROR_NOT_READY;
    *ms = i64(events[end].at_ns - events[start].at_ns) / NS_PER_MS;
    return CUDA_SUCCESS;
}

// The types and numbers of hipRTC that the stand-in needs. `scripts/check-platforms hip` puts AMD's header in its place.
#pragma once

enum hiprtcResult {
    HIPRTC_SUCCESS = 0,
    HIPRTC_ERROR_INVALID_OPTION = 5,
    HIPRTC_ERROR_COMPILATION = 6,
    HIPRTC_ERROR_INTERNAL_ERROR = 11,
};

using hiprtcProgram = struct _hiprtcProgram *;

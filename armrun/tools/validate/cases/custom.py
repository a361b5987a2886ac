"""Cases for the custom operators of sound, language models and the quantization debugger."""

from functools import partial

from armrun.tools.validate.cases import case, f32, given, i8, i16, u8

spectrogram = partial(case, "AudioSpectrogram")
mfcc = partial(case, "Mfcc")
attention = partial(case, "odml.scaled_dot_product_attention", oracle="xnnpack")
hadamard = partial(case, "aeq.hadamard_rotation", oracle="builtin")
power = partial(f32, low=0, high=50)

CASES = [
    spectrogram(f32(1600, 1), magnitude_squared=True),
    spectrogram(f32(100, 1), window_size=16, stride=21),
    spectrogram(f32(70, 2), window_size=9, stride=4),
    spectrogram(f32(20, 1), window_size=32, stride=4),
    mfcc(power(1, 5, 257), [16000]),
    mfcc(power(2, 3, 129), given([8000]), lower_frequency_limit=0, dct_coefficient_count=40),
    mfcc(power(1, 2, 33), [44100], upper_frequency_limit=9000, filterbank_channel_count=17),
    mfcc(power(1, 2, 65, high=0), [16000]),
    attention(f32(1, 5, 4, 8), f32(1, 7, 4, 8), f32(1, 7, 4, 8), f32(1, 1, 5, 7)),
    attention(f32(1, 3, 4, 17), f32(1, 9, 1, 17), f32(1, 9, 1, 17), f32(1, 1, 3, 9), scale=0.5),
    attention(f32(1, 3, 6, 8), f32(1, 5, 2, 8), f32(1, 5, 2, 8), f32(1, 1, 3, 5), logit_cap=1.5),
    attention(f32(2, 1, 2, 4), f32(2, 3, 2, 4), f32(2, 3, 2, 5), oracle=None),
    hadamard(f32(3, 24), hadamard_size=8),
    hadamard(f32(2, 3, 128), hadamard_size=128),
    hadamard(f32(1, 4096), hadamard_size=2048),
    *(case("NumericVerify", make(3, 19), f32(3, 19)) for make in (i8, u8, i16)),
]

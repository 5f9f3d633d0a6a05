from fractions import Fraction

import numpy as np
import pytest

from support.media import clip_bytes, numbered, tone, wav_bytes
from trustfuse.core.errors import UnreadableInputError
from trustfuse.core.samples import Source
from trustfuse.data.digests import Digester
from trustfuse.data.media.sounds import read_sound
from trustfuse.data.media.videos import read_frames

BITS = 10
FORMATS = {
    "mp4": {},
    "matroska": {},
    "mpegts": {},
    "avi": {"codecs": ("mpeg4",)},
    "webm": {"codecs": ("libvpx",), "live": "1"},
    "h264": {},
}


def numbers(file, count, **selector):
    frames = read_frames(Source(value=file, selector=selector), count, np.asarray)
    return ((frames[:, 8, 8::16, 0] > 127) @ (1 << np.arange(BITS))).tolist()


def samples(file, **selector):
    return read_sound(Source(value=file, selector=selector), 16000).samples


@pytest.mark.parametrize("form", FORMATS)
def test_frames_are_sampled_by_time_and_selected_by_time_or_number(form):
    file = clip_bytes(form, numbered(603), **FORMATS[form])
    assert numbers(file, 3) == [100, 301, 502]
    assert numbers(file, 4, first_frame=411, end_frame=415) == [411, 412, 413, 414]
    assert numbers(file, 2, start=30, end=31) == [302, 307]


def test_a_short_video_repeats_its_frames():
    assert numbers(clip_bytes("mp4", numbered(2)), 4) == [0, 0, 1, 1]


def test_a_longer_sound_track_does_not_stretch_the_sampling():
    file = clip_bytes("matroska", numbered(10), tone(440, 4, 48000))
    assert numbers(file, 2) == [2, 7]


@pytest.mark.parametrize("form", ["mp4", "matroska", "mpegts", "webm"])
@pytest.mark.parametrize("pause", [8, 30])
def test_a_frame_stays_until_the_next_one_starts(form, pause):
    ticks = [10 * pause * (n // 4) + n % 4 for n in range(10)]
    file = clip_bytes(form, numbered(10), ticks=ticks, **FORMATS[form])
    assert numbers(file, 8) == [3, 3, 3, 3, 7, 7, 7, 7]
    assert numbers(file, 2) == [3, 7]
    assert numbers(file, 3, start=pause - 0.1, end=pause + 0.2) == [3, 4, 5]


@pytest.mark.parametrize("signs", [(1, 1), (1, -1), (-1, 1), (-1, -1)])
@pytest.mark.parametrize("swaps_axes", [False, True])
def test_each_pixel_goes_where_the_display_matrix_takes_it(signs, swaps_axes):
    a, b, c, d = (0, *signs, 0) if swaps_axes else (signs[0], 0, 0, signs[1])
    frame = np.zeros((32, 48, 3), np.uint8)
    frame[:16, :16] = 255
    y, x = np.indices((32, 48))
    across, down = a * x + c * y, b * x + d * y
    expected = np.zeros((np.ptp(down) + 1, np.ptp(across) + 1, 3))
    expected[down - down.min(), across - across.min()] = frame
    file = clip_bytes("mp4", [frame], matrix=(a, b, c, d))
    np.testing.assert_allclose(read_frames(Source(value=file), 1, np.asarray)[0], expected, atol=40)


@pytest.mark.parametrize(("matrix", "shape"), [(None, (16, 240)), ((0, 1, -1, 0), (240, 16))])
def test_wide_pixels_are_made_square_before_the_frame_is_turned(matrix, shape):
    file = clip_bytes("mp4", numbered(2), aspect=Fraction(3, 2), matrix=matrix)
    assert read_frames(Source(value=file), 1, np.asarray).shape[1:3] == shape


def test_a_depth_video_is_scaled_like_a_depth_map():
    file = clip_bytes("matroska", [np.full((16, 16), 1000, np.uint16)], codecs=("ffv1",))
    assert (read_frames(Source(value=file), 1, np.asarray, (0, 5000)) == 51).all()


@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (44100, 2), (48000, 6), (16000, 12)])
def test_any_rate_and_channels_give_the_same_sound(rate, channels):
    sound = samples(wav_bytes(tone(440, 0.5, rate), rate, channels))
    np.testing.assert_allclose(sound[99:-99], tone(440, 0.5, 16000)[99:-99], atol=2e-3)


@pytest.mark.parametrize(
    ("form", "codec"),
    [("wav", "pcm_s24le"), ("flac", "flac"), ("mp3", "mp3"), ("mp4", "aac"), ("ogg", "libopus")],
)
@pytest.mark.parametrize("start", [0.5, 2.5])
def test_a_time_range_gives_that_part_of_the_sound(form, codec, start):
    rising = np.concatenate([tone(200 * (n + 1), 0.5, 48000) for n in range(8)])
    part = samples(
        clip_bytes(form, sound=rising, codecs=(None, codec)), start=start, end=start + 0.5
    )
    expected = tone(200 + 400 * start, 0.5, 16000)
    assert len(part) == len(expected)
    assert np.corrcoef(part, expected)[0, 1] > 0.95


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_an_array_of_any_type_and_layout_sounds_like_its_file(rate):
    wave = tone(440, 1.5, rate)
    file = wav_bytes(wave, rate)
    stereo = np.stack([1.5 * wave, 0.5 * wave])
    pcm = (wave * 32767).astype(np.int16)
    for array in (wave, wave[None], stereo, stereo.T, pcm, pcm.astype(int), pcm.astype("i4") << 16):
        np.testing.assert_allclose(samples(array, rate=rate), samples(file), atol=1e-4)
    unsigned = (wave * 128 + 128).round().astype(np.uint8)
    np.testing.assert_allclose(samples(unsigned, rate=rate), samples(file), atol=1e-2)
    part = {"start": 0.4, "end": 1.2}
    np.testing.assert_allclose(samples(wave, rate=rate, **part), samples(file, **part), atol=1e-4)


def test_the_same_samples_at_another_rate_are_another_input():
    inputs = [(Source(value=np.ones(9), selector={"rate": rate}),) for rate in (8000, 8000, 16000)]
    first, same, faster = Digester().inputs(inputs).values
    assert first == same != faster


def test_a_video_gives_its_sound_track_or_says_that_it_has_none():
    sound = samples(clip_bytes("mp4", numbered(10), tone(440, 1, 48000)))
    assert np.corrcoef(sound[:16000], tone(440, 1, 16000))[0, 1] > 0.95
    with pytest.raises(UnreadableInputError, match="no sound track"):
        samples(clip_bytes("mp4", numbered(10)))


def test_bad_clips_are_unreadable_with_their_reasons():
    sound, video = wav_bytes(tone(440, 1, 8000), 8000), numbered(100)
    streamed = clip_bytes("matroska", video)
    for read, reason in [
        (lambda: samples(b"not a sound at all"), "cannot be decoded"),
        (lambda: samples(wav_bytes(np.zeros(0), 8000)), "no sound"),
        (lambda: samples(sound, start=5), "no sound in that range"),
        (lambda: samples(wav_bytes(np.zeros(9000), 1)), "limit of 2 hours"),
        (lambda: samples(np.zeros(9)), "needs a sample rate"),
        (lambda: samples(np.zeros(0), rate=8000), "no sound$"),
        (lambda: samples(np.zeros((2, 2, 9)), rate=8000), "two axes"),
        (lambda: samples(np.full(900, np.nan), rate=8000), "not numbers"),
        (lambda: numbers(sound, 4), "no video track"),
        (lambda: numbers(streamed, 4, start=60), "no frames in that range"),
        (lambda: numbers(streamed[: len(streamed) // 2], 4), "cut short"),
        (lambda: numbers(clip_bytes("mp4", video)[:-900], 4), "cannot be decoded|cut short"),
    ]:
        with pytest.raises(UnreadableInputError, match=reason):
            read()


def test_a_playlist_cannot_pull_in_another_file(tmp_path, monkeypatch):
    (tmp_path / "other.wav").write_bytes(wav_bytes(tone(440, 1, 8000), 8000))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UnreadableInputError):
        samples(b"ffconcat version 1.0\nfile other.wav\n")

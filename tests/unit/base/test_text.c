#include <criterion/criterion.h>

#include "base/text.h"

Test(text, utf8_excludes_overlong_forms_and_surrogates)
{
    cr_assert(text_is_utf8(SLICE("a\0\xc3\xa9\xf0\x9f\x98\x80")));
    cr_assert_not(text_is_utf8(SLICE("\xc0\xaf")));
    cr_assert_not(text_is_utf8(SLICE("\xed\xa0\x80")));
    cr_assert_not(text_is_utf8(SLICE("\xe2\x82")));
}

Test(text, numbers_stop_at_64_bits)
{
    uint64_t value;
    cr_assert(text_to_u64(SLICE("18446744073709551615"), &value) && value == UINT64_MAX);
    cr_assert_not(text_to_u64(SLICE("18446744073709551616"), &value));
    cr_assert_not(text_to_u64(SLICE("-1"), &value));
    cr_assert_not(text_to_u64(SLICE(""), &value));
}

Test(text, hex_has_one_spelling)
{
    struct buf b = {0};
    cr_assert_not(text_from_hex(&b, SLICE("00FF")));
    cr_assert(text_from_hex(&b, SLICE("00ff")));
    text_to_hex(&b, SLICE("\x1f"));
    cr_assert(slice_equal(buf_slice(&b), SLICE("\0\xff"
                                               "1f")));
    buf_fini(&b);
}

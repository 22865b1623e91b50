#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include "common/text.h"
#include "common/util.h"

static void escapes_only_what_is_unsafe(void **state)
{
	static const char *const cases[][2] = {
		{ "", "" },
		{ "a \"b\" \\ 'c'", "a \"b\" \\ 'c'" },
		{ "\xc3\xa9\xe6\x97\xa5\xf0\x9f\x98\x80", "\xc3\xa9\xe6\x97\xa5\xf0\x9f\x98\x80" },
		{ "a\n\t\x1b[2J\x7f", "a\\x0a\\x09\\x1b[2J\\x7f" },
		{ "\xc2\x9b", "\\xc2\\x9b" }, /* a C1 control */
		{ "\xe2\x80\xa8", "\\xe2\\x80\\xa8" }, /* a line separator */
		{ "\xc0\xaf", "\\xc0\\xaf" }, /* overlong */
		{ "\xe0\x80\xaf", "\\xe0\\x80\\xaf" },
		{ "\xed\xa0\x80", "\\xed\\xa0\\x80" }, /* a surrogate */
		{ "\xef\xbf\xbf", "\\xef\\xbf\\xbf" }, /* a noncharacter */
		{ "\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80" }, /* beyond Unicode */
		{ "\xe6\x97", "\\xe6\\x97" }, /* cut short, as the kernel cuts a name */
		{ "\xe6z\x80\xff", "\\xe6z\\x80\\xff" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		char *escaped = text_escape_alloc(cases[i][0]);

		assert_string_equal(escaped, cases[i][1]);
		free(escaped);
	}
}

static void cuts_between_characters(void **state)
{
	static const char *const by_size[] = { NULL,	    "",		 "a",
					       "a",	    "a\xc3\xa9", "a\xc3\xa9",
					       "a\xc3\xa9", "a\xc3\xa9", "a\xc3\xa9\\x0a" };

	(void)state;
	for (size_t size = 1; size < ARRAY_SIZE(by_size); size++) {
		char *buffer = test_malloc(size);

		assert_string_equal(text_escape(buffer, size, "a\xc3\xa9\n"), by_size[size]);
		test_free(buffer);
	}
}

static void any_bytes_become_text_that_the_c_library_accepts(void **state)
{
	unsigned short seed[3] = { 1, 2, 3 };

	(void)state;
	assert_non_null(setlocale(LC_CTYPE, "C.UTF-8"));
	for (int round = 0; round < 50000; round++) {
		char text[9] = "", once[TEXT_ESCAPED_SIZE(8)], twice[sizeof(once)];
		wchar_t wide[sizeof(once)];
		size_t count;

		for (size_t i = 0; i + 1 < sizeof(text); i++)
			text[i] = (char)(1 + nrand48(seed) % 255);
		count = mbstowcs(wide, text_escape(once, sizeof(once), text), ARRAY_SIZE(wide));
		assert_in_range(count, 2, sizeof(once) - 1);
		for (size_t i = 0; i < count; i++)
			assert_false(iswcntrl(wide[i]));
		assert_string_equal(text_escape(twice, sizeof(twice), once), once);
	}
}

static void abbreviations_are_beginnings(void **state)
{
	(void)state;
	assert_true(text_abbreviates("s", "show"));
	assert_true(text_abbreviates("show", "show"));
	assert_false(text_abbreviates("shows", "show"));
	assert_false(text_abbreviates("how", "show"));
	assert_false(text_abbreviates("", "show"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(escapes_only_what_is_unsafe),
		cmocka_unit_test(cuts_between_characters),
		cmocka_unit_test(any_bytes_become_text_that_the_c_library_accepts),
		cmocka_unit_test(abbreviations_are_beginnings),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}

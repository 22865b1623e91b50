#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"

enum {
	ESCAPE_LENGTH = sizeof("\\xNN") - 1
};

static bool is_plain(uint32_t code)
{
	static const struct {
		uint32_t first, last;
	} unsafe[] = {
		{ 0x00, 0x1f }, /* C0 controls */
		{ 0x7f, 0x9f }, /* DEL and C1 controls */
		{ 0x061c, 0x061c }, /* Arabic letter mark */
		{ 0x200e, 0x200f }, /* direction marks */
		{ 0x2028, 0x202e }, /* line and paragraph separators, direction overrides */
		{ 0x2066, 0x2069 }, /* direction isolates */
		{ 0xd800, 0xdfff }, /* surrogates */
		{ 0xfdd0, 0xfdef }, /* noncharacters, which sd-bus refuses */
		{ 0x110000, UINT32_MAX },
	};

	for (size_t i = 0; i < ARRAY_SIZE(unsafe); i++)
		if (code >= unsafe[i].first && code <= unsafe[i].last)
			return false;
	/* The last two codes of each plane are noncharacters too. */
	return (code & 0xfffe) != 0xfffe;
}

/* The bytes of the character at text, or 0 if its first byte must be escaped. */
static size_t plain_length(const unsigned char *text)
{
	/* A smaller code has a shorter encoding, which is the only valid one. */
	static const uint32_t least[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	size_t length = 0;
	uint32_t code;

	while (text[0] & (0x80 >> length))
		length++;
	if (length == 0)
		return is_plain(text[0]) ? 1 : 0;
	if (length == 1 || length >= ARRAY_SIZE(least))
		return 0;
	code = text[0] & (0x7f >> length);
	for (size_t i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	return code >= least[length] && is_plain(code) ? length : 0;
}

char *text_escape(char *buffer, size_t size, const char *text)
{
	const unsigned char *next = (const unsigned char *)text;
	size_t used = 0;

	while (*next) {
		size_t length = plain_length(next);
		size_t written = length ? length : ESCAPE_LENGTH;

		if (written >= size - used)
			break;
		if (length)
			memcpy(buffer + used, next, length);
		else
			(void)snprintf(buffer + used, size - used, "\\x%02x", *next);
		used += written;
		next += length ? length : 1;
	}
	buffer[used] = '\0';
	return buffer;
}

char *text_escape_alloc(const char *text)
{
	size_t size = TEXT_ESCAPED_SIZE(strlen(text));
	char *buffer = malloc(size);

	return buffer ? text_escape(buffer, size, text) : NULL;
}

bool text_abbreviates(const char *word, const char *name)
{
	return word[0] && strncmp(word, name, strlen(word)) == 0;
}

const char *text_scan_number(const char *text, uint64_t *ret_number)
{
	unsigned long long number;
	char *end;

	/* strtoull() would take spaces and signs, and a leading zero for octal. */
	if (!isdigit((unsigned char)text[0]))
		return NULL;
	errno = 0;
	number = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
	if (errno)
		return NULL;
	*ret_number = number;
	return end;
}

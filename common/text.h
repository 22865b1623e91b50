/* Text from elsewhere, such as a process name, made safe for terminals, logs and JSON. */
#ifndef COMMON_TEXT_H
#define COMMON_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A buffer of this size holds the escaped form of any text of that length. */
#define TEXT_ESCAPED_SIZE(length) (4 * (length) + 1)

/*
 * Copies text as valid UTF-8 that stays on one line: each byte that is invalid, or is part of a
 * control character, a line separator or a change of writing direction, becomes \xNN. Escaping
 * twice changes nothing more. What does not fit is cut between characters. size must not be 0.
 * Returns buffer.
 */
char *text_escape(char *buffer, size_t size, const char *text);

/* The same, never cut, for the caller to free; NULL if there is no memory. */
char *text_escape_alloc(const char *text);

/* Whether word is name, or its beginning. The empty word abbreviates nothing. */
bool text_abbreviates(const char *word, const char *name);

/* Decimal, or hex after 0x. Returns what follows the number, or NULL if there is none. */
const char *text_scan_number(const char *text, uint64_t *ret_number);

#endif

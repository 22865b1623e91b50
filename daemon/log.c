#include "daemon/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

enum {
	LINE_SIZE = 512
};

static int least_urgent = LOG_INFO;

void log_set_level(int level)
{
	least_urgent = level;
}

void log_message(int level, const char *format, ...)
{
	char text[LINE_SIZE];
	char escaped[LINE_SIZE * sizeof("\\xff")] = "";
	char *end = escaped;
	va_list arguments;

	if (level > least_urgent)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	for (const unsigned char *at = (unsigned char *)text; *at; at++)
		end += sprintf(end, iscntrl(*at) ? "\\x%02x" : "%c", *at);
	fprintf(stderr, "usnicd: %s\n", escaped);
}

#include "client/ctl/command.h"

#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "common/text.h"

const struct command *command_find(const struct command *table, const char *word)
{
	const struct command *found = NULL;

	for (const struct command *command = table; command->name; command++) {
		if (strcmp(word, command->name) == 0)
			return command;
		if (!found && text_abbreviates(word, command->name))
			found = command;
	}
	return found;
}

__attribute__((format(printf, 1, 0))) static void say(const char *format, va_list arguments)
{
	char text[PATH_MAX];
	char shown[TEXT_ESCAPED_SIZE(sizeof(text))];

	(void)vsnprintf(text, sizeof(text), format, arguments);
	fprintf(stderr, "usnicctl: %s\n", text_escape(shown, sizeof(shown), text));
}

int complain(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	say(format, arguments);
	va_end(arguments);
	return EXIT_FAILURE;
}

int complain_of_usage(const struct invocation *invocation, const char *format, ...)
{
	const struct command *top = invocation->top;
	va_list arguments;

	va_start(arguments, format);
	say(format, arguments);
	va_end(arguments);
	if (top)
		fprintf(stderr, "Try \"usnicctl %s %shelp\".\n", top->name,
			top->own_options ? "--" : "");
	else
		fputs("Try \"usnicctl help\".\n", stderr);
	return EXIT_FAILURE;
}

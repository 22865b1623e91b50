#include "common/refusal.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

void refusal_set(struct refusal *refusal, const char *format, ...)
{
	struct refusal composed;
	int saved_errno = errno;
	va_list arguments;

	if (!refusal)
		return;
	/* Composed aside, so that the old text may be one of the arguments. */
	va_start(arguments, format);
	(void)vsnprintf(composed.text, sizeof(composed.text), format, arguments);
	va_end(arguments);
	*refusal = composed;
	errno = saved_errno;
}

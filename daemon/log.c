#include "daemon/log.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The place would always be this file. */
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <systemd/sd-journal.h>

#include "common/text.h"

enum {
	LINE_SIZE = 512,
	FIELDS_MAX = 7,
	FIELD_SIZE = TEXT_ESCAPED_SIZE(LINE_SIZE) + 32,
};

struct entry {
	char texts[FIELDS_MAX][FIELD_SIZE];
	struct iovec fields[FIELDS_MAX];
	int count;
};

static const char *const message_ids[] = {
	[LOG_KIND_REFUSAL] = "416c8a5fd24d4653afd4a7355035ae29",
	[LOG_KIND_DEVICE_ADDED] = "ba454ecce45a487d9c57a5ecf516076a",
	[LOG_KIND_DEVICE_CHANGED] = "f59f982276f04e308483b62e77e35703",
	[LOG_KIND_DEVICE_REMOVED] = "53e404b8442b4cc699d291a89f11610e",
};

static int least_urgent = LOG_INFO;

void log_set_level(int level)
{
	least_urgent = level;
}

/* The variable alone does not tell: a service's children inherit it, wherever their output goes. */
static bool stderr_is_journal(void)
{
	const char *stream = secure_getenv("JOURNAL_STREAM");
	struct stat status;
	char ours[64];

	if (!stream || fstat(STDERR_FILENO, &status) < 0)
		return false;
	snprintf(ours, sizeof(ours), "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
	return strcmp(stream, ours) == 0;
}

__attribute__((format(printf, 2, 3))) static void add_field(struct entry *entry, const char *format,
							    ...)
{
	char *text = entry->texts[entry->count];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, FIELD_SIZE, format, arguments);
	va_end(arguments);
	entry->fields[entry->count++] = (struct iovec){ text, strlen(text) };
}

static int send_to_journal(int level, const struct log_fields *fields, const char *message)
{
	struct entry entry = { .count = 0 };

	add_field(&entry, "MESSAGE=%s", message);
	add_field(&entry, "PRIORITY=%d", level);
	add_field(&entry, "SYSLOG_IDENTIFIER=usnicd");
	if (message_ids[fields->kind])
		add_field(&entry, "MESSAGE_ID=%s", message_ids[fields->kind]);
	if (fields->device)
		add_field(&entry, "USNIC_DEVICE=%s", fields->device);
	if (fields->client) {
		add_field(&entry, "USNIC_PID=%d", fields->client->pid);
		add_field(&entry, "USNIC_UID=%u", fields->client->uid);
	}
	return sd_journal_sendv(entry.fields, entry.count);
}

void log_about(int level, const struct log_fields *fields, const char *format, ...)
{
	char text[LINE_SIZE];
	char escaped[TEXT_ESCAPED_SIZE(LINE_SIZE)];
	va_list arguments;

	if (level > least_urgent)
		return;
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	text_escape(escaped, sizeof(escaped), text);
	if (!stderr_is_journal() || send_to_journal(level, fields, escaped) < 0)
		fprintf(stderr, "usnicd: %s\n", escaped);
}

/* The daemon's log: the journal if that is where standard error leads, or else standard error. */
#ifndef DAEMON_LOG_H
#define DAEMON_LOG_H

#include <sys/socket.h>
#include <syslog.h>

/* Each kind has a MESSAGE_ID in the journal, listed in docs/service.md. */
enum log_kind {
	LOG_KIND_PLAIN,
	LOG_KIND_REFUSAL,
	LOG_KIND_DEVICE_ADDED,
	LOG_KIND_DEVICE_CHANGED,
	LOG_KIND_DEVICE_REMOVED,
};

/* What a message is about, which the journal keeps as fields. Any may be left out. */
struct log_fields {
	enum log_kind kind;
	const char *device;
	const struct ucred *client;
};

/* Drops messages that are less urgent than this syslog level. */
void log_set_level(int level);

/* One line. Control characters are escaped, because clients choose some of the words. */
void log_about(int level, const struct log_fields *fields, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

#define log_message(level, ...) log_about(level, &(const struct log_fields){ 0 }, __VA_ARGS__)

#endif

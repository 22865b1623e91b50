/* The daemon's log, on standard error. */
#ifndef DAEMON_LOG_H
#define DAEMON_LOG_H

#include <syslog.h>

/* Drops messages that are less urgent than this syslog level. */
void log_set_level(int level);

/* One line. Control characters are escaped, because clients choose some of the words. */
void log_message(int level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif

/* Numbers that others cannot predict, for the daemon's main thread. */
#ifndef DAEMON_CORE_RANDOM_H
#define DAEMON_CORE_RANDOM_H

#include <stdint.h>

int random_number(uint32_t *ret_number);

#endif

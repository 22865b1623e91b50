/* The invariant CRC that ends a RoCEv2 frame. Sizes here leave it out, and are multiples of 4. */
#ifndef PROTO_ICRC_H
#define PROTO_ICRC_H

#include "proto/roce.h"

uint32_t icrc_compute(const char *frame, size_t size, const struct roce_envelope *envelope);
/* The same for a frame that has only its headers so far: the payload is copied in behind them. */
uint32_t icrc_copy(char *frame, size_t offset, const char *payload, size_t length,
		   const struct roce_envelope *envelope);

/* Whether the ICRC is right: for IPv4, with any id, which is then left in the envelope. */
bool icrc_verify(const char *frame, size_t size, struct roce_envelope *envelope, uint32_t icrc);

#endif

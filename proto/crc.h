/* Ethernet's CRC-32 over whole blocks, which can be copied in the same pass. */
#ifndef PROTO_CRC_H
#define PROTO_CRC_H

#include <stddef.h>
#include <stdint.h>

enum {
	CRC_BLOCK = 128
};

/* Both sizes are multiples of CRC_BLOCK, and the head is not empty. */
struct crc_message {
	const char *head;
	size_t head_size;
	const char *body;
	size_t body_size;
};

/*
 * The register starts at 0, so zeros ahead of a message change nothing, and it is inverted at the
 * end. The body is also copied, unless `copy` is NULL; the CRC is then true to the copy even if
 * the body changes meanwhile.
 */
uint32_t crc_of(const struct crc_message *message, char *copy);
/* The same, as it is done on a CPU for which there is no faster way. */
uint32_t crc_portable(const struct crc_message *message, char *copy);

#endif

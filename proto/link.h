/* The memory of a local link. The daemon makes it, zeroed and sealed, and never looks inside. */
#ifndef PROTO_LINK_H
#define PROTO_LINK_H

/* Sparse: a link touches only what its traffic needs. */
enum {
	LINK_MEMORY_SIZE = 4 << 20
};

#endif

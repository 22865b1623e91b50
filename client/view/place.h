/* Working out whether a path leads into the view, and to what. */
#ifndef CLIENT_VIEW_PLACE_H
#define CLIENT_VIEW_PLACE_H

#include <sys/stat.h>

#include "client/view/tree.h"

enum {
	PLACE_PATH_SIZE = 512
};

enum place_flags {
	PLACE_NOFOLLOW = 1 << 0,
	/* Fill in a file's text. A link's always is. */
	PLACE_READ = 1 << 1,
};

struct place {
	/* What to hand to the C library if the place is not ours. */
	const char *outside;

	/* The rest is for a place that is. */
	int error;
	unsigned char type;
	dev_t device_number;
	/* Absolute and plain. */
	char path[PLACE_PATH_SIZE];
	char text[NODE_TEXT_SIZE];
};

/* Whether the path may lead into the view. It makes no system call. */
bool place_is_possible(int dir_fd, const char *path);

/* Whether the view answers for the path, if only with an error. It leaves errno alone. */
bool place_find(struct place *place, int dir_fd, const char *path, enum place_flags flags);

/* Visits what is in a directory of the view. */
int place_visit(const char *path, node_visitor *visit, void *argument);

ino_t place_inode(const char *path);
void place_stat(const struct place *place, struct stat *ret_status);

#endif

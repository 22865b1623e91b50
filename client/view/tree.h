/* The view's files, and what is in them. */
#ifndef CLIENT_VIEW_TREE_H
#define CLIENT_VIEW_TREE_H

#include <dirent.h>

#include "client/view/facts.h"

enum {
	NODE_NAME_SIZE = DEVICE_NAME_SIZE,
	NODE_TEXT_SIZE = 320
};

struct entry;

struct node {
	const struct entry *entry;
	/* NULL until something needs the daemon; whoever found the root frees it. */
	struct facts **facts;
	/* The device that this is, or is below. */
	struct device_facts *device;
	/* Its position in a series, such as a GID table. */
	unsigned int index;
	char name[NODE_NAME_SIZE];
};

/* Whether an absolute, plain path is one of the view's three directories. */
bool tree_root(const char *path, struct facts **facts, struct node *ret_node);

/* Whether one of those lies below the path. The root directory is "". */
bool tree_is_below(const char *path);

/* Ends the visit by returning anything but 0, which tree_visit() then returns. */
typedef int node_visitor(const struct node *child, void *argument);
int tree_visit(const struct node *directory, node_visitor *visit, void *argument);

/* DT_DIR, DT_REG, DT_LNK or DT_CHR. */
unsigned char node_type(const struct node *node);
dev_t node_device_number(const struct node *node);

/* A file's contents, or a link's target. */
int node_read(const struct node *node, char text[static NODE_TEXT_SIZE]);

#endif

#include "client/view/place.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "client/view/handle.h"

enum {
	/* What sysfs says of every attribute. */
	FILE_SIZE = 4096,
	/* An anonymous device number that Linux would hand out last. */
	FILE_SYSTEM_MINOR = 0xfffff,
};

/* A path, followed one name at a time. place->path is where it has got to; the root is "". */
struct walk {
	struct place *place;
	struct facts *facts;
	/* Whether place->path is in the view, and so names node. */
	bool inside;
	/* Whether it ever was. Until then, the kernel can follow the caller's own path. */
	bool entered;
	struct node node;
};

enum step {
	STEP_ON,
	/* The rest of the path is the host's. */
	STEP_OUT,
};

struct search {
	const char *name;
	size_t length;
	struct node *found;
};

static int match_name(const struct node *child, void *argument)
{
	const struct search *search = argument;

	if (strncmp(child->name, search->name, search->length) != 0 || child->name[search->length])
		return 0;
	*search->found = *child;
	return 1;
}

static int append(char *path, const char *text, size_t length)
{
	size_t used = strlen(path);

	if (used + length >= PLACE_PATH_SIZE)
		return -ENAMETOOLONG;
	*(char *)mempcpy(path + used, text, length) = '\0';
	return 0;
}

static int step_down(struct walk *walk, const char *name, size_t length)
{
	char *path = walk->place->path;
	struct node parent = walk->node;
	struct search search = { name, length, &walk->node };
	int found;

	if (append(path, "/", 1) || append(path, name, length))
		return -ENAMETOOLONG;
	if (!walk->inside) {
		walk->inside = tree_root(path, &walk->facts, &walk->node);
		walk->entered |= walk->inside;
		return walk->inside || tree_is_below(path) ? STEP_ON : STEP_OUT;
	}
	found = tree_visit(&parent, match_name, &search);
	if (found)
		return found < 0 ? found : STEP_ON;
	/* The host's own devices stay within reach by name. */
	return parent.device ? -ENOENT : STEP_OUT;
}

static int follow(struct walk *walk, const char *path, bool follow_last);

static int restart(struct walk *walk, const char *path)
{
	walk->inside = false;
	walk->place->path[0] = '\0';
	return follow(walk, path, true);
}

static int step_up(struct walk *walk)
{
	const char *path = walk->place->path;
	const char *slash = strrchr(path, '/');
	char parent[PLACE_PATH_SIZE];

	*(char *)mempcpy(parent, path, slash ? slash - path : 0) = '\0';
	return restart(walk, parent);
}

static int step_through_link(struct walk *walk)
{
	char target[NODE_TEXT_SIZE];
	int error = node_read(&walk->node, target);

	return error ? error : restart(walk, target);
}

/* An enum step, or a negative errno. */
static int follow(struct walk *walk, const char *path, bool follow_last)
{
	int step = STEP_ON;

	while (step == STEP_ON && *path) {
		size_t length;

		if (walk->inside && node_type(&walk->node) != DT_DIR)
			return -ENOTDIR;
		path += strspn(path, "/");
		length = strcspn(path, "/");
		if (length == 2 && path[0] == '.' && path[1] == '.')
			step = step_up(walk);
		else if (length > 1 || (length == 1 && path[0] != '.'))
			step = step_down(walk, path, length);
		path += length;
		if (step == STEP_ON && walk->inside && node_type(&walk->node) == DT_LNK &&
		    (*path || follow_last))
			step = step_through_link(walk);
	}
	if (step == STEP_OUT && append(walk->place->path, path, strlen(path)))
		return -ENAMETOOLONG;
	return step;
}

static int start_from(struct walk *walk, int dir_fd)
{
	char base[PLACE_PATH_SIZE];

	return handle_locate(dir_fd, base) ? restart(walk, base) : STEP_OUT;
}

static bool resolve(struct walk *walk, int dir_fd, const char *path, enum place_flags flags)
{
	struct place *place = walk->place;
	int step = path[0] == '/' ? STEP_ON : start_from(walk, dir_fd);

	if (step == STEP_ON)
		step = follow(walk, path, !(flags & PLACE_NOFOLLOW));
	else if (step == STEP_OUT && walk->entered)
		/* The device that the directory belonged to has gone. */
		step = -ENOENT;
	if (!walk->entered)
		return false;
	if (step == STEP_OUT || (step == STEP_ON && !walk->inside)) {
		place->outside = place->path[0] ? place->path : "/";
		return false;
	}
	place->error = step;
	place->type = node_type(&walk->node);
	place->device_number = node_device_number(&walk->node);
	if (!place->error && (flags & PLACE_READ || place->type == DT_LNK))
		place->error = node_read(&walk->node, place->text);
	return true;
}

bool place_is_possible(int dir_fd, const char *path)
{
	if (!path || !path[0])
		return false;
	return strstr(path, "infiniband") || (path[0] != '/' && handle_may_be_ours(dir_fd));
}

/* Apart, so that other paths do not pay for its stack. */
static __attribute__((noinline)) bool look_up(struct place *place, int dir_fd, const char *path,
					      enum place_flags flags)
{
	struct walk walk = { .place = place };
	int saved = errno;
	int cancel_state;
	bool ours;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	place->path[0] = '\0';
	ours = resolve(&walk, dir_fd, path, flags);
	facts_free(walk.facts);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved;
	return ours;
}

bool place_find(struct place *place, int dir_fd, const char *path, enum place_flags flags)
{
	place->outside = path;
	return place_is_possible(dir_fd, path) && look_up(place, dir_fd, path, flags);
}

int place_visit(const char *path, node_visitor *visit, void *argument)
{
	struct place place = { 0 };
	struct walk walk = { .place = &place };
	int error;

	if (!resolve(&walk, AT_FDCWD, path, 0))
		error = -ENOENT;
	else if (place.error || place.type != DT_DIR)
		error = place.error ? place.error : -ENOTDIR;
	else
		error = tree_visit(&walk.node, visit, argument);
	facts_free(walk.facts);
	return error;
}

/* FNV-1a, so that every process sees the same number. */
ino_t place_inode(const char *path)
{
	uint64_t hash = UINT64_C(0xcbf29ce484222325);

	for (; *path; path++)
		hash = (hash ^ (unsigned char)*path) * UINT64_C(0x100000001b3);
	return hash >> 1;
}

void place_stat(const struct place *place, struct stat *ret_status)
{
	static const mode_t modes[] = {
		[DT_DIR] = S_IFDIR | 0555,
		[DT_REG] = S_IFREG | 0444,
		[DT_LNK] = S_IFLNK | 0777,
		[DT_CHR] = S_IFCHR | 0666,
	};

	*ret_status = (struct stat){
		.st_dev = makedev(0, FILE_SYSTEM_MINOR),
		.st_ino = place_inode(place->path),
		.st_mode = modes[place->type],
		/* For a directory, this tells find that links do not count its subdirectories. */
		.st_nlink = 1,
		.st_rdev = place->device_number,
		.st_size = place->type == DT_REG ? FILE_SIZE : 0,
		/* Or cp would take the file for a sparse one, and pad its copy with zeros. */
		.st_blocks = place->type == DT_REG ? FILE_SIZE / S_BLKSIZE : 0,
		.st_blksize = FILE_SIZE,
	};
}

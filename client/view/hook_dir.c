/* Listing directories. */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/view/handle.h"
#include "client/view/hook.h"

/* readdir_r() is deprecated, but a program that calls it must not hand our DIR to the C library. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

/* Callers get its address plus one, which no DIR of the C library has. */
struct listing {
	int fd;
	char path[PLACE_PATH_SIZE];
	struct dirent *entries;
	size_t count;
	size_t position;
};

typedef int entry_filter(const struct dirent *entry);
typedef int entry_order(const struct dirent **one, const struct dirent **other);

static struct listing *listing_of(DIR *stream)
{
	return (uintptr_t)stream & 1 ? (struct listing *)((char *)stream - 1) : NULL;
}

static int add_entry(struct listing *listing, const char *name, unsigned char type)
{
	struct dirent *entry = reallocarray(listing->entries, listing->count + 1, sizeof(*entry));
	char path[PLACE_PATH_SIZE + NODE_NAME_SIZE];

	if (!entry)
		return -ENOMEM;
	listing->entries = entry;
	entry += listing->count++;
	(void)snprintf(path, sizeof(path), "%s/%s", listing->path, name);
	*entry = (struct dirent){
		.d_ino = place_inode(strcmp(name, ".") == 0 ? listing->path : path),
		.d_off = (off_t)listing->count,
		.d_reclen = sizeof(*entry),
		.d_type = type,
	};
	(void)snprintf(entry->d_name, sizeof(entry->d_name), "%s", name);
	return 0;
}

static int add_node(const struct node *node, void *listing)
{
	return add_entry(listing, node->name, node_type(node));
}

static int list(struct listing *listing)
{
	int saved = errno;
	int error = -ENOMEM;

	listing->count = listing->position = 0;
	if (!add_entry(listing, ".", DT_DIR) && !add_entry(listing, "..", DT_DIR))
		error = place_visit(listing->path, add_node, listing);
	errno = saved;
	return error;
}

/* Takes over fd if it succeeds. */
static DIR *open_listing(const struct place *place, int fd)
{
	struct listing *listing = calloc(1, sizeof(*listing));
	int error;

	if (!listing)
		return NULL;
	listing->fd = fd;
	memcpy(listing->path, place->path, strlen(place->path) + 1);
	error = list(listing);
	if (!error)
		return (DIR *)((char *)listing + 1);
	free(listing->entries);
	free(listing);
	return hook_null(error);
}

static DIR *hook_opendir(const char *path)
{
	struct place place;
	DIR *stream;
	int fd;

	if (!place_find(&place, AT_FDCWD, path, 0))
		return NEXT(opendir)(place.outside);
	if (place.error || place.type != DT_DIR)
		return hook_null(place.error ? place.error : -ENOTDIR);
	fd = handle_open(&place, true);
	if (fd < 0)
		return hook_null(fd);
	stream = open_listing(&place, fd);
	if (!stream)
		close(fd);
	return stream;
}
EXPORT(opendir, hook_opendir);

static DIR *hook_fdopendir(int fd)
{
	struct place place;
	int saved = errno;
	DIR *stream = NEXT(fdopendir)(fd);

	if (stream || errno != ENOTDIR || !handle_identify(fd, &place))
		return stream;
	errno = saved;
	return open_listing(&place, fd);
}
EXPORT(fdopendir, hook_fdopendir);

static int hook_closedir(DIR *stream)
{
	struct listing *listing = listing_of(stream);
	int fd;

	if (!listing)
		return NEXT(closedir)(stream);
	fd = listing->fd;
	free(listing->entries);
	free(listing);
	return close(fd);
}
EXPORT(closedir, hook_closedir);

static struct dirent *hook_readdir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (!listing)
		return NEXT(readdir)(stream);
	return listing->position < listing->count ? &listing->entries[listing->position++] : NULL;
}
EXPORT(readdir, hook_readdir);
EXPORT(readdir64, hook_readdir);

static int hook_readdir_r(DIR *stream, struct dirent *buffer, struct dirent **ret_entry)
{
	const struct dirent *entry;

	if (!listing_of(stream))
		return NEXT(readdir_r)(stream, buffer, ret_entry);
	entry = hook_readdir(stream);
	if (entry)
		memcpy(buffer, entry, offsetof(struct dirent, d_name) + strlen(entry->d_name) + 1);
	*ret_entry = entry ? buffer : NULL;
	return 0;
}
EXPORT(readdir_r, hook_readdir_r);
EXPORT(readdir64_r, hook_readdir_r);

static int hook_dirfd(DIR *stream)
{
	const struct listing *listing = listing_of(stream);

	return listing ? listing->fd : NEXT(dirfd)(stream);
}
EXPORT(dirfd, hook_dirfd);

static void hook_rewinddir(DIR *stream)
{
	struct listing *listing = listing_of(stream);

	if (listing)
		(void)list(listing);
	else
		NEXT(rewinddir)(stream);
}
EXPORT(rewinddir, hook_rewinddir);

static void hook_seekdir(DIR *stream, long position)
{
	struct listing *listing = listing_of(stream);

	if (listing)
		listing->position = position;
	else
		NEXT(seekdir)(stream, position);
}
EXPORT(seekdir, hook_seekdir);

static long hook_telldir(DIR *stream)
{
	const struct listing *listing = listing_of(stream);

	return listing ? (long)listing->position : NEXT(telldir)(stream);
}
EXPORT(telldir, hook_telldir);

/* How many were copied, or -ENOMEM. */
static int copy_entries(const struct listing *listing, entry_filter *filter, struct dirent **copies)
{
	int count = 0;

	for (size_t i = 0; i < listing->count; i++) {
		if (filter && !filter(&listing->entries[i]))
			continue;
		copies[count] = malloc(sizeof(struct dirent));
		if (!copies[count]) {
			while (count--)
				free(copies[count]);
			return -ENOMEM;
		}
		*copies[count++] = listing->entries[i];
	}
	return count;
}

static int compare_entries(const void *one, const void *other, void *order)
{
	return (*(entry_order **)order)((const struct dirent **)one, (const struct dirent **)other);
}

/* The C library's scandir() and glob() would call its own opendir(). */
static int hook_scandir(const char *path, struct dirent ***ret_entries, entry_filter *filter,
			entry_order *order)
{
	struct listing listing = { 0 };
	struct dirent **copies;
	struct place place;
	int result;

	if (!place_find(&place, AT_FDCWD, path, 0))
		return NEXT(scandir)(place.outside, ret_entries, filter, order);
	memcpy(listing.path, place.path, strlen(place.path) + 1);
	result = place.error ? place.error : list(&listing);
	copies = calloc(listing.count + 1, sizeof(*copies));
	if (!result)
		result = copies ? copy_entries(&listing, filter, copies) : -ENOMEM;
	free(listing.entries);
	if (result < 0) {
		free(copies);
		return hook_result(result);
	}
	if (order && result)
		qsort_r(copies, result, sizeof(*copies), compare_entries, &order);
	*ret_entries = copies;
	return result;
}
EXPORT(scandir, hook_scandir);
EXPORT(scandir64, hook_scandir);

static void *glob_opendir(const char *path)
{
	return hook_opendir(path);
}

static struct dirent *glob_readdir(void *stream)
{
	return hook_readdir(stream);
}

static void glob_closedir(void *stream)
{
	hook_closedir(stream);
}

static int hook_glob(const char *pattern, int flags, int (*on_error)(const char *, int),
		     glob_t *found)
{
	if (found && !(flags & GLOB_ALTDIRFUNC) && place_is_possible(AT_FDCWD, pattern)) {
		found->gl_opendir = glob_opendir;
		found->gl_readdir = glob_readdir;
		found->gl_closedir = glob_closedir;
		found->gl_stat = stat;
		found->gl_lstat = lstat;
		flags |= GLOB_ALTDIRFUNC;
	}
	return NEXT(glob)(pattern, flags, on_error, found);
}
EXPORT(glob, hook_glob);
EXPORT(glob64, hook_glob);

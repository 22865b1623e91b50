/* Asking about files. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include "client/view/handle.h"
#include "client/view/hook.h"
#include "common/util.h"

static bool find_at(struct place *place, int dir_fd, const char *path, int flags)
{
	return place_find(place, dir_fd, path, flags & AT_SYMLINK_NOFOLLOW ? PLACE_NOFOLLOW : 0);
}

static int stat_place(const struct place *place, struct stat *status)
{
	if (!place->error)
		place_stat(place, status);
	return hook_result(place->error);
}

static int hook_stat(const char *path, struct stat *status)
{
	struct place place;

	if (place_find(&place, AT_FDCWD, path, 0))
		return stat_place(&place, status);
	return NEXT(stat)(place.outside, status);
}
EXPORT(stat, hook_stat);
EXPORT(stat64, hook_stat);

static int hook_lstat(const char *path, struct stat *status)
{
	struct place place;

	if (place_find(&place, AT_FDCWD, path, PLACE_NOFOLLOW))
		return stat_place(&place, status);
	return NEXT(lstat)(place.outside, status);
}
EXPORT(lstat, hook_lstat);
EXPORT(lstat64, hook_lstat);

static int hook_fstat(int fd, struct stat *status)
{
	struct place place;
	int result = NEXT(fstat)(fd, status);

	if (!result && handle_is_marked(status->st_mode, status->st_nlink) &&
	    handle_identify(fd, &place))
		place_stat(&place, status);
	return result;
}
EXPORT(fstat, hook_fstat);
EXPORT(fstat64, hook_fstat);

static int hook_fstatat(int dir_fd, const char *path, struct stat *status, int flags)
{
	struct place place;
	int result;

	if (find_at(&place, dir_fd, path, flags))
		return stat_place(&place, status);
	result = NEXT(fstatat)(dir_fd, place.outside, status, flags);
	if (!result && flags & AT_EMPTY_PATH &&
	    handle_is_marked(status->st_mode, status->st_nlink) && handle_identify(dir_fd, &place))
		place_stat(&place, status);
	return result;
}
EXPORT(fstatat, hook_fstatat);
EXPORT(fstatat64, hook_fstatat);

/* Programs built against a glibc before 2.33, as conda's are, call these instead. */
static int hook_xstat(int version, const char *path, struct stat *status)
{
	(void)version;
	return hook_stat(path, status);
}
EXPORT(__xstat, hook_xstat);
EXPORT(__xstat64, hook_xstat);

static int hook_lxstat(int version, const char *path, struct stat *status)
{
	(void)version;
	return hook_lstat(path, status);
}
EXPORT(__lxstat, hook_lxstat);
EXPORT(__lxstat64, hook_lxstat);

static int hook_fxstat(int version, int fd, struct stat *status)
{
	(void)version;
	return hook_fstat(fd, status);
}
EXPORT(__fxstat, hook_fxstat);
EXPORT(__fxstat64, hook_fxstat);

static int hook_fxstatat(int version, int dir_fd, const char *path, struct stat *status, int flags)
{
	(void)version;
	return hook_fstatat(dir_fd, path, status, flags);
}
EXPORT(__fxstatat, hook_fxstatat);
EXPORT(__fxstatat64, hook_fxstatat);

static int statx_place(const struct place *place, struct statx *extended)
{
	struct stat status;

	if (place->error)
		return hook_result(place->error);
	place_stat(place, &status);
	*extended = (struct statx){
		.stx_mask = STATX_BASIC_STATS,
		.stx_blksize = status.st_blksize,
		.stx_nlink = status.st_nlink,
		.stx_mode = status.st_mode,
		.stx_ino = status.st_ino,
		.stx_blocks = status.st_blocks,
		.stx_size = status.st_size,
		.stx_rdev_major = major(status.st_rdev),
		.stx_rdev_minor = minor(status.st_rdev),
		.stx_dev_major = major(status.st_dev),
		.stx_dev_minor = minor(status.st_dev),
	};
	return 0;
}

static int hook_statx(int dir_fd, const char *path, int flags, unsigned int mask,
		      struct statx *status)
{
	struct place place;
	int result;

	if (find_at(&place, dir_fd, path, flags))
		return statx_place(&place, status);
	result = NEXT(statx)(dir_fd, place.outside, flags, mask, status);
	if (!result && flags & AT_EMPTY_PATH &&
	    handle_is_marked(status->stx_mode, status->stx_nlink) &&
	    handle_identify(dir_fd, &place))
		return statx_place(&place, status);
	return result;
}
EXPORT(statx, hook_statx);

/* For questions that the file system above the view can answer. NULL, with errno, on an error. */
static const char *host_path(struct place *place, const char *path, enum place_flags flags)
{
	if (!place_find(place, AT_FDCWD, path, flags))
		return place->outside;
	if (place->error)
		return hook_null(place->error);
	return strncmp(place->path, "/dev/", strlen("/dev/")) == 0 ? "/dev" : "/sys";
}

static int hook_statfs(const char *path, struct statfs *status)
{
	struct place place;
	const char *host = host_path(&place, path, 0);

	return path && !host ? -1 : NEXT(statfs)(host, status);
}
EXPORT(statfs, hook_statfs);
EXPORT(statfs64, hook_statfs);

static int hook_statvfs(const char *path, struct statvfs *status)
{
	struct place place;
	const char *host = host_path(&place, path, 0);

	return path && !host ? -1 : NEXT(statvfs)(host, status);
}
EXPORT(statvfs, hook_statvfs);
EXPORT(statvfs64, hook_statvfs);

static ssize_t hook_getxattr(const char *path, const char *name, void *value, size_t size)
{
	struct place place;

	if (place_find(&place, AT_FDCWD, path, 0))
		return hook_result(place.error ? place.error : -ENODATA);
	return NEXT(getxattr)(place.outside, name, value, size);
}
EXPORT(getxattr, hook_getxattr);

static ssize_t hook_lgetxattr(const char *path, const char *name, void *value, size_t size)
{
	struct place place;

	if (place_find(&place, AT_FDCWD, path, PLACE_NOFOLLOW))
		return hook_result(place.error ? place.error : -ENODATA);
	return NEXT(lgetxattr)(place.outside, name, value, size);
}
EXPORT(lgetxattr, hook_lgetxattr);

static ssize_t hook_listxattr(const char *path, char *list, size_t size)
{
	struct place place;

	if (place_find(&place, AT_FDCWD, path, 0))
		return hook_result(place.error);
	return NEXT(listxattr)(place.outside, list, size);
}
EXPORT(listxattr, hook_listxattr);

static ssize_t hook_llistxattr(const char *path, char *list, size_t size)
{
	struct place place;

	if (place_find(&place, AT_FDCWD, path, PLACE_NOFOLLOW))
		return hook_result(place.error);
	return NEXT(llistxattr)(place.outside, list, size);
}
EXPORT(llistxattr, hook_llistxattr);

/* Everyone has the same rights, root too. */
static int access_place(const struct place *place, int wanted)
{
	struct stat status;

	if (place->error)
		return hook_result(place->error);
	place_stat(place, &status);
	return hook_result(wanted & ~(status.st_mode & S_IRWXO) ? -EACCES : 0);
}

static int hook_access(const char *path, int wanted)
{
	struct place place;

	if (place_find(&place, AT_FDCWD, path, 0))
		return access_place(&place, wanted);
	return NEXT(access)(place.outside, wanted);
}
EXPORT(access, hook_access);

static int hook_eaccess(const char *path, int wanted)
{
	struct place place;

	if (place_find(&place, AT_FDCWD, path, 0))
		return access_place(&place, wanted);
	return NEXT(eaccess)(place.outside, wanted);
}
EXPORT(eaccess, hook_eaccess);
EXPORT(euidaccess, hook_eaccess);

static int hook_faccessat(int dir_fd, const char *path, int wanted, int flags)
{
	struct place place;

	if (find_at(&place, dir_fd, path, flags))
		return access_place(&place, wanted);
	return NEXT(faccessat)(dir_fd, place.outside, wanted, flags);
}
EXPORT(faccessat, hook_faccessat);

static ssize_t read_link(const struct place *place, char *buffer, size_t size)
{
	if (place->error || place->type != DT_LNK)
		return hook_result(place->error ? place->error : -EINVAL);
	size = MIN(size, strlen(place->text));
	memcpy(buffer, place->text, size);
	return (ssize_t)size;
}

static ssize_t hook_readlink(const char *path, char *buffer, size_t size)
{
	struct place place;

	if (place_find(&place, AT_FDCWD, path, PLACE_NOFOLLOW))
		return read_link(&place, buffer, size);
	return NEXT(readlink)(place.outside, buffer, size);
}
EXPORT(readlink, hook_readlink);

static ssize_t hook_readlinkat(int dir_fd, const char *path, char *buffer, size_t size)
{
	struct place place;

	if (place_find(&place, dir_fd, path, PLACE_NOFOLLOW))
		return read_link(&place, buffer, size);
	return NEXT(readlinkat)(dir_fd, place.outside, buffer, size);
}
EXPORT(readlinkat, hook_readlinkat);

static char *hook_realpath(const char *path, char *buffer)
{
	struct place place;

	/* dlsym() may have found the old realpath(), which needs a buffer. */
	if (!place_find(&place, AT_FDCWD, path, 0))
		return buffer ? NEXT(realpath)(place.outside, buffer)
			      : NEXT(canonicalize_file_name)(place.outside);
	if (place.error)
		return hook_null(place.error);
	return buffer ? memcpy(buffer, place.path, strlen(place.path) + 1) : strdup(place.path);
}
EXPORT(realpath, hook_realpath);

static char *hook_canonicalize_file_name(const char *path)
{
	return hook_realpath(path, NULL);
}
EXPORT(canonicalize_file_name, hook_canonicalize_file_name);

static char *hook_realpath_chk(const char *path, char *buffer, size_t size)
{
	if (size < PATH_MAX)
		abort();
	return hook_realpath(path, buffer);
}
EXPORT(__realpath_chk, hook_realpath_chk);

/* As in sysfs, reading a file from its start gives the value of that moment. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/view/handle.h"
#include "client/view/hook.h"

/* 0, or the reason why a file of the view has no value now. */
static int before_read(int fd)
{
	return handle_is_file(fd) && lseek(fd, 0, SEEK_CUR) == 0 ? handle_refresh(fd) : 0;
}

static ssize_t hook_read(int fd, void *buffer, size_t size)
{
	int error = before_read(fd);

	return error ? hook_result(error) : NEXT(read)(fd, buffer, size);
}
EXPORT(read, hook_read);

static ssize_t hook_pread(int fd, void *buffer, size_t size, off_t offset)
{
	int error = offset == 0 && handle_is_file(fd) ? handle_refresh(fd) : 0;

	return error ? hook_result(error) : NEXT(pread)(fd, buffer, size, offset);
}
EXPORT(pread, hook_pread);
EXPORT(pread64, hook_pread);

static ssize_t hook_read_chk(int fd, void *buffer, size_t size, size_t room)
{
	if (size > room)
		abort();
	return hook_read(fd, buffer, size);
}
EXPORT(__read_chk, hook_read_chk);

static ssize_t hook_pread_chk(int fd, void *buffer, size_t size, off_t offset, size_t room)
{
	if (size > room)
		abort();
	return hook_pread(fd, buffer, size, offset);
}
EXPORT(__pread_chk, hook_pread_chk);
EXPORT(__pread64_chk, hook_pread_chk);

/* A stream's own reads pass us by, so going back to its start is our last chance. */
static void after_seek(FILE *stream)
{
	int saved = errno;

	(void)before_read(fileno(stream));
	errno = saved;
}

static int hook_fseek(FILE *stream, long offset, int whence)
{
	int result = NEXT(fseek)(stream, offset, whence);

	after_seek(stream);
	return result;
}
EXPORT(fseek, hook_fseek);
EXPORT(fseeko, hook_fseek);
EXPORT(fseeko64, hook_fseek);

static void hook_rewind(FILE *stream)
{
	NEXT(rewind)(stream);
	after_seek(stream);
}
EXPORT(rewind, hook_rewind);

/*
 * inih splits the settings. It gets its lines from here, because as usually built it takes an
 * indented line for more of the previous value, reads a long line as two, cuts long headings,
 * reports no section that is empty, and tells no line numbers.
 */
#include "daemon/config/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"
#define BLANKS " \t"

enum {
	FILE_SIZE_MAX = 16 << 20
};

struct reader {
	const char *path;
	FILE *file;
	const struct config_file_handlers *handlers;
	void *argument;
	struct refusal *refusal;
	int error;

	char *buffer;
	size_t capacity;
	unsigned int line;
	/* The line that inih has been given, until it turns out to be a setting. */
	const char *pending;
};

static void fail(struct reader *reader, int error, const char *subject, const char *cause)
{
	reader->error = refuse(reader->refusal, error, "%s:%u: %.80s%s%s", reader->path,
			       reader->line, subject, subject[0] ? ": " : "", cause);
}

static char *trim(char *text)
{
	char *end;

	while (isspace((unsigned char)*text))
		text++;
	for (end = text + strlen(text); end > text && isspace((unsigned char)end[-1]); end--)
		end[-1] = '\0';
	return text;
}

static char *unquote(char *text)
{
	size_t length = strlen(text);

	if (length < 2 || (text[0] != '"' && text[0] != '\'') ||
	    strchr(text + 1, text[0]) != text + length - 1)
		return text;
	text[length - 1] = '\0';
	return text + 1;
}

static void cut_comment(char *text)
{
	for (char *at = text; (at = strpbrk(at, "#;")); at++) {
		if (at == text || strchr(BLANKS "]", at[-1])) {
			*at = '\0';
			return;
		}
	}
}

static void take_heading(struct reader *reader, const char *text)
{
	struct refusal cause;
	char *copy, *kind, *name;
	int error;

	if (strchr(text, ']') != text + strlen(text) - 1) {
		fail(reader, -EINVAL, text, "a heading ends with ], and has its line to itself");
		return;
	}
	copy = strndup(text + 1, strlen(text) - 2);
	if (!copy) {
		fail(reader, -ENOMEM, text, strerror(ENOMEM));
		return;
	}
	kind = trim(copy);
	name = kind + strcspn(kind, BLANKS);
	if (*name)
		*name++ = '\0';
	error = reader->handlers->heading(reader->argument, reader->line, kind, unquote(trim(name)),
					  &cause);
	if (error)
		fail(reader, error, text, cause.text);
	free(copy);
}

/* Without its comment and outer blanks. NULL at the end, or on failure. */
static char *read_line(struct reader *reader)
{
	ssize_t length = getline(&reader->buffer, &reader->capacity, reader->file);
	char *text = reader->buffer;

	reader->line++;
	if (length < 0) {
		if (!feof(reader->file))
			fail(reader, -EIO, "", strerror(errno));
		return NULL;
	}
	if (strlen(text) != (size_t)length) {
		fail(reader, -EINVAL, "", "there is a NUL byte: save the file as UTF-8 text");
		return NULL;
	}
	/* On any line, since files get joined. */
	if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
		text += strlen(BYTE_ORDER_MARK);
	/* As in text copied from a web page. */
	for (char *at = text; (at = strstr(at, NO_BREAK_SPACE));)
		memset(at, ' ', strlen(NO_BREAK_SPACE));
	text = trim(text);
	/* Or a comment would hide the rest of the file. */
	if (strchr(text, '\r')) {
		fail(reader, -EINVAL, "",
		     "a line ends with CR alone: save the file with LF or CRLF");
		return NULL;
	}
	cut_comment(text);
	return trim(text);
}

static char *next_line(char *line, int size, void *argument)
{
	struct reader *reader = argument;

	if (reader->pending)
		fail(reader, -EINVAL, reader->pending, "expected KEY = VALUE, or a [heading]");
	while (!reader->error) {
		char *text = read_line(reader);

		if (!text)
			break;
		if (text[0] == '[') {
			take_heading(reader, text);
		} else if (strlen(text) + sizeof("\r\n") > (size_t)size) {
			text[strcspn(text, BLANKS "=")] = '\0';
			fail(reader, -EINVAL, text,
			     "the line is too long; a list can go on in another line with the same key");
		} else if (text[0]) {
			reader->pending = text;
			return memcpy(line, text, strlen(text) + 1);
		}
	}
	return NULL;
}

static int take_setting(void *argument, const char *section, const char *key, const char *value)
{
	struct reader *reader = argument;
	struct refusal cause = { "there is no memory to read it" };
	char *copy;
	int error;

	(void)section;
	if (!key[0] || !value)
		return false;
	reader->pending = NULL;
	copy = strdup(value);
	error = copy ? reader->handlers->setting(reader->argument, reader->line, key, unquote(copy),
						 &cause)
		     : -ENOMEM;
	if (error)
		fail(reader, error, key, cause.text);
	free(copy);
	return !error;
}

/* A pipe or a device would hold up the daemon at a reload. */
static int open_file(const char *path, FILE **ret_file, struct refusal *refusal)
{
	int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	struct stat status, null;

	if (!file) {
		int error = refuse(refusal, -errno, "cannot read %s: %m", path);

		if (fd >= 0)
			close(fd);
		return error;
	}
	if (fstat(fd, &status) == 0 &&
	    (S_ISREG(status.st_mode) ? status.st_size <= FILE_SIZE_MAX
				     : S_ISCHR(status.st_mode) && stat("/dev/null", &null) == 0 &&
					       null.st_rdev == status.st_rdev)) {
		*ret_file = file;
		return 0;
	}
	(void)fclose(file);
	return refuse(refusal, -EINVAL, "cannot read %s: it is not a plain file of at most %d MiB",
		      path, FILE_SIZE_MAX >> 20);
}

int config_file_read(const char *path, const struct config_file_handlers *handlers, void *argument,
		     struct refusal *refusal)
{
	struct reader reader = {
		.path = path, .handlers = handlers, .argument = argument, .refusal = refusal
	};
	int error = open_file(path, &reader.file, refusal);

	if (error)
		return error;
	if (ini_parse_stream(next_line, &reader, take_setting, &reader) && !reader.error)
		fail(&reader, -EINVAL, "", "the line cannot be read");
	free(reader.buffer);
	(void)fclose(reader.file);
	return reader.error;
}

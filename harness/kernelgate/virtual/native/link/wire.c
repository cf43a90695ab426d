/* Encodes a message's struct as a line of text, and decodes such a line. */
#include "wire.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"

enum { SIGNED = 'i', UNSIGNED = 'u', TEXT = 's', DECIMAL = 10 };

typedef union {
  long long number;
  unsigned long long size;
  const char *text;
} Field;

_Static_assert(sizeof(const char *) == sizeof(long long), "All fields must be equally wide.");

size_t size_of_record(const char *layout) { return strlen(layout) * sizeof(Field); }

static Field field_of(Message message, size_t index) {
  Field field;
  memcpy(&field, (const char *)message.fields + index * sizeof field, sizeof field);
  return field;
}

static size_t longest_line(Message message) {
  size_t size = strlen(message.kind) + 1;
  for (size_t i = 0; message.layout[i]; i++) {
    const char *text = message.layout[i] == TEXT ? field_of(message, i).text : NULL;
    size += text ? 1 + strlen(text) : sizeof "\t-9223372036854775808";
  }
  return size;
}

/* Copies `text` with spaces for its tabs and newlines, and returns the end of the copy. */
static char *put_text(char *out, const char *text) {
  for (; text && *text; text++) *out++ = *text == '\t' || *text == '\n' ? ' ' : *text;
  return out;
}

char *encode(Message message) {
  char *line = allocated(malloc(longest_line(message)));
  char *end = put_text(line, message.kind);
  for (size_t i = 0; message.layout[i]; i++) {
    Field field = field_of(message, i);
    *end++ = '\t';
    if (message.layout[i] == SIGNED) end += sprintf(end, "%lld", field.number);
    if (message.layout[i] == UNSIGNED) end += sprintf(end, "%llu", field.size);
    if (message.layout[i] == TEXT) end = put_text(end, field.text);
  }
  *end = '\0';
  return line;
}

void decode(char *line, const char *layout, void *record) {
  for (size_t i = 0; layout[i]; i++) {
    Field field = {.text = line};
    line += strcspn(line, "\t");
    if (*line) *line++ = '\0';
    if (layout[i] == SIGNED) field.number = strtoll(field.text, NULL, DECIMAL);
    if (layout[i] == UNSIGNED) field.size = strtoull(field.text, NULL, DECIMAL);
    memcpy((char *)record + i * sizeof field, &field, sizeof field);
  }
}

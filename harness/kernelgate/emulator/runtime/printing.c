/* printf and assert, as device code calls them. */
#include <string.h>

#include "library.h"

enum { LONGEST_TEXT = 4096, LONGEST_CONVERSION = 48 };

typedef struct {
  Warp *warp;
  uint32_t lane, number;
  /* The address of the next argument, and how many have been taken. */
  uint64_t next;
  uint32_t count;
} Caller;

static const char *read_text(const Caller *caller, uint64_t address, char text[LONGEST_TEXT]) {
  if (!address) return "(null)";
  for (size_t at = 0; at < LONGEST_TEXT - 1; at++) {
    text[at] = *(const char *)readable(caller->warp, caller->lane, caller->number, address + at, 1);
    if (!text[at]) return text;
  }
  text[LONGEST_TEXT - 1] = 0;
  return text;
}

static uint64_t take(Caller *caller, size_t size) {
  uint64_t value = 0, address = (caller->next + size - 1) / size * size;
  memcpy(&value, readable(caller->warp, caller->lane, caller->number, address, size), size);
  caller->next = address + size;
  caller->count++;
  return value;
}

/* Formats one conversion into `out`. `format` points just past the percent sign. Returns the rest
   of the format string. */
static const char *convert(Caller *caller, const char *format, char *out, size_t room) {
  char spelled[LONGEST_CONVERSION + 16] = "%", text[LONGEST_TEXT];
  size_t length = 1;
  for (; *format && strchr("-+ #0123456789.*", *format) && length < LONGEST_CONVERSION; format++) {
    if (*format == '*') {
      length += sprintf(spelled + length, "%d", (int)take(caller, 4) % LONGEST_TEXT);
    } else {
      spelled[length++] = *format;
    }
  }
  size_t sizes = strspn(format, "hlzjt"), halves = strspn(format, "h");
  char kind = format[sizes];
  bool is_integer = kind && strchr("diouxXc", kind), is_long = is_integer && sizes > halves;
  sprintf(spelled + length, "%.*s%c", is_long || (is_integer && halves), is_long ? "l" : "h", kind);
  if (is_long) {
    snprintf(out, room, spelled, (long)take(caller, 8));
  } else if (is_integer) {
    snprintf(out, room, spelled, (int)take(caller, 4));
  } else if (kind && strchr("aAeEfFgG", kind)) {
    union {
      uint64_t bits;
      double number;
    } value = {take(caller, 8)};
    snprintf(out, room, spelled, value.number);
  } else if (kind == 's') {
    snprintf(out, room, spelled, read_text(caller, take(caller, 8), text));
  } else if (kind == 'p') {
    snprintf(out, room, spelled, (void *)take(caller, 8));
  } else {
    snprintf(out, room, "%s", kind == '%' ? "%" : spelled);
  }
  return format + sizes + (kind != 0);
}

EXPORTED void kg_vprintf(Warp *warp, uint32_t mask, uint32_t frame, uint32_t number) {
  FILE *output = warp->worker->run->grid->output;
  EACH_LANE(lane, mask) {
    FrameSlot *slots = frame_of(warp, lane, frame);
    Caller caller = {warp, lane, number, slots[2].value, 0};
    char copy[LONGEST_TEXT], line[2 * LONGEST_TEXT];
    const char *format = read_text(&caller, slots[1].value, copy);
    size_t length = 0;
    while (*format && length + 1 < sizeof line) {
      if (*format != '%') {
        line[length++] = *format++;
        continue;
      }
      format = convert(&caller, format + 1, line + length, sizeof line - length);
      length += strlen(line + length);
    }
    if (output) fwrite(line, 1, length, output);
    slots[0].value = caller.count;
  }
  if (output) fflush(output);
}

EXPORTED void kg_assertfail(Warp *warp, uint32_t mask, uint32_t frame, uint32_t number) {
  Caller caller = {.warp = warp, .lane = __builtin_ctz(mask), .number = number};
  const FrameSlot *slots = frame_of(warp, caller.lane, frame);
  char claim[LONGEST_TEXT], file[LONGEST_TEXT];
  fail(warp, mask, number, EXIT_ASSERT, "fails the assertion `%.250s` of %s:%u",
       read_text(&caller, slots[0].value, claim), read_text(&caller, slots[1].value, file),
       (unsigned)slots[2].value);
}

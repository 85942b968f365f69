// What Rust needs of MuJoCo's structs. MuJoCo's own lists of fields give a function for each.

#include <stdio.h>
#include <stdlib.h>

#include <mujoco/mjxmacro.h>
#include <mujoco/mujoco.h>

typedef struct {
  void* start;
  size_t bytes;
} Span;

// The width of some arrays is another size of the model.
#undef MJ_M
#define MJ_M(size) m->size

#define X(type, name, rows, columns)                             \
  Span trustbell_model_##name(const mjModel* m, mjModel* same) { \
    return (Span){same->name, sizeof(type) * m->rows * columns}; \
  }
MJMODEL_POINTERS
#undef X

#define X(type, name, rows, columns)                          \
  Span trustbell_data_##name(const mjModel* m, mjData* d) {   \
    return (Span){d->name, sizeof(type) * m->rows * columns}; \
  }
MJDATA_POINTERS
#undef X

#define X(name) \
  mjtSize* trustbell_size_##name(mjModel* m) { return &m->name; }
MJMODEL_SIZES
#undef X

double trustbell_timestep(const mjModel* m) { return m->opt.timestep; }

double* trustbell_time(mjData* d) { return &d->time; }

int trustbell_has_warnings(const mjData* d) {
  for (int kind = 0; kind < mjNWARNING; kind++) {
    if (d->warning[kind].number != 0) return 1;
  }
  return 0;
}

mjModel* trustbell_load_text(const char* xml, int length, char* error, int error_size) {
  mjVFS files;
  mj_defaultVFS(&files);
  mj_addBufferVFS(&files, "model.xml", xml, length);
  mjModel* model = mj_loadXML("model.xml", &files, error, error_size);
  mj_deleteVFS(&files);
  return model;
}

// MuJoCo would print its warnings and write MUJOCO_LOG.TXT. The simulator reads the ones that matter from their
// counters. After an error MuJoCo cannot go on.
static void report_fatal_errors(const mjLogMessage* message) {
  if (message->level == mjLOG_ERROR) {
    fprintf(stderr, "error: MuJoCo: %s\n", message->subject);
    exit(1);
  }
}

void trustbell_silence_warnings(void) { mju_setLogHandler(report_fatal_errors); }

// `Object` in model.rs has these numbers.
_Static_assert(mjOBJ_BODY == 1 && mjOBJ_JOINT == 3 && mjOBJ_SITE == 6 && mjOBJ_SENSOR == 20, "mjtObj has changed");

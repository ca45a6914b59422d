#include "compiler/schedule/product/windows.h"

#include "compiler/ir/linear.h"
#include "compiler/ir/simplify.h"
#include "compiler/schedule/product/box.h"
#include "compiler/schedule/product/format.h"
#include "compiler/schedule/product/operand.h"
#include "compiler/schedule/product/reshape.h"
#include "compiler/stage/domain.h"
#include "runtime/base/text.h"

#include <stdlib.h>

enum { MOST_WINDOWS = 4, SPARE_LEVEL = MAX_LEVELS - MOST_WINDOWS };

// The image is read at `stride * position + dilation * tap`, less a constant.
typedef struct {
  const Expr *position, *tap;
  int64_t stride, dilation;
} ConvolutionWindow;

typedef struct {
  const Product *p;
  const Expr *image, *filter;
  ConvolutionWindow windows[MOST_WINDOWS];
  int count;
  Levels in_windows;
  const Expr *channel; // the index of the depth that comes last, or null if it has only taps
  int64_t channels;    // its extent, with zeros added until windows start at whole pieces
  ExprList depth;      // the new one
  const Expr *moved[MAX_LEVELS]; // the new index for each of the old depth
} Convolution;

static bool is_plain(const Expr *index) { return is_integer(index_low(index), 0); }

static bool is_fixed(const Expr *index) { return is_plain(index) && is_constant(index_end(index)); }

// Adds the window that `node` is the subscript of, if it is one.
static void add_window(Convolution *v, int side, const Expr *node) {
  if (node->type != TYPE_I64 || __builtin_popcountll(node->uses) != 2 ||
      (node->uses & v->in_windows) || v->count == MOST_WINDOWS)
    return;
  Linear sum = linear_of(node);
  ConvolutionWindow window = {0};
  FOR_EACH (index, v->p->sides[side].indices)
    if (linear_factor(&sum, *index) > 0 && is_plain(*index)) window.position = *index;
  FOR_EACH (index, v->p->depth)
    if (linear_factor(&sum, *index) && is_fixed(*index)) window.tap = *index;
  if (!window.position || !window.tap || is_filter_gradient(v->p, node)) return;
  window.stride = linear_factor(&sum, window.position);
  window.dilation = linear_factor(&sum, window.tap);
  if (window.stride > 1 && llabs(window.dilation) > 1) return;
  // Windows that leave gaps would make the image larger than all of them together.
  if (window.stride > index_end(window.tap)->range.low) return;
  v->windows[v->count++] = window;
  v->in_windows |= node->uses;
}

static void find_windows(Convolution *v, int side) {
  ExprList nodes = walk(v->p->ir->arena, v->image);
  FOR_EACH (node, nodes)
    if ((*node)->op == OP_READ)
      for (int d = 0; d < (*node)->count; d++) {
        ExprList parts = walk(v->p->ir->arena, (*node)->args[d]);
        FOR_EACH (part, parts) add_window(v, side, *part);
      }
  // The last window is the one along which the source lies.
  for (int i = 1; i < v->count; i++)
    for (ConvolutionWindow *w = &v->windows[i]; w > v->windows; w--) {
      if (operand_stride_along(v->p->ir, v->image, w[-1].position) >=
          operand_stride_along(v->p->ir, v->image, w->position))
        break;
      ConvolutionWindow earlier = w[-1];
      w[-1] = *w, *w = earlier;
    }
}

static void add_to_depth(Convolution *v, const Expr *old, const Expr *end) {
  Ir *ir = v->p->ir;
  int level = v->p->stage->rows.count + v->depth.count;
  v->moved[old->as.number] = ir_index(ir, level, ir_integer(ir, 0), end, old->name);
  PUSH(ir->arena, v->depth, v->moved[old->as.number]);
}

// Any other indices come first, then the taps, then the channel.
static bool order_depth(Convolution *v) {
  Ir *ir = v->p->ir;
  FOR_EACH (index, v->p->depth) {
    if (!is_plain(*index) || !(v->image->uses & v->filter->uses & (*index)->uses)) return false;
    if (!((*index)->uses & v->in_windows) && is_fixed(*index) &&
        (!v->channel || typical_extent(ir, *index) >= typical_extent(ir, v->channel)))
      v->channel = *index;
  }
  if (!v->channel) return false;
  FOR_EACH (index, v->p->depth)
    if (!((*index)->uses & v->in_windows) && *index != v->channel)
      add_to_depth(v, *index, index_end(*index));
  for (int i = 0; i < v->count; i++)
    add_to_depth(v, v->windows[i].tap, index_end(v->windows[i].tap));
  v->channels = index_end(v->channel)->range.low;
  const ConvolutionWindow *last = &v->windows[v->count - 1];
  while (v->channels * (llabs(last->dilation) > 1 ? 1 : last->stride) % aligned_pitch(v->p->format))
    v->channels++;
  add_to_depth(v, v->channel, ir_integer(ir, v->channels));
  return true;
}

// A tensor that is being laid out, and the subscripts at which the product will read it.
typedef struct {
  Reindexing to;
  ExprList subscripts;
} Packing;

static const Expr *add_dimension(Packing *packing, const Expr *old, const Expr *extent,
                                 const Expr *subscript) {
  Ir *ir = packing->to.rewrite->ir;
  const Expr *index = ir_index(ir, packing->to.indices.count, ir_integer(ir, 0), extent, old->name);
  PUSH(ir->arena, packing->to.indices, index);
  PUSH(ir->arena, packing->subscripts, subscript);
  return packing->to.rewrite->images[old->as.number] = index;
}

// A dimension for each index of the operand that is neither in `skipped` nor the channel.
static Packing start_packing(const Convolution *v, const Expr *operand, Levels skipped) {
  const Product *p = v->p;
  Packing packing = {.to = reindexing_start(p->ir)};
  Levels wanted = operand->uses & ~skipped & ~v->channel->uses;
  const ExprList lists[] = {p->batch, p->sides[LEFT].indices, p->sides[RIGHT].indices, p->depth};
  for (int i = 0; i < COUNT_OF(lists); i++)
    FOR_EACH (index, lists[i]) {
      const Expr *moved = v->moved[(*index)->as.number];
      if ((*index)->uses & wanted)
        add_dimension(&packing, *index, index_end(*index), moved ? moved : *index);
    }
  return packing;
}

// Adds the channel, and gives a read of the tensor; or null if the value needs a spare level.
static const Expr *finish_packing(const Convolution *v, Packing *packing, const Expr *operand,
                                  const char *reason) {
  Ir *ir = v->p->ir;
  const Expr *channel =
      add_dimension(packing, v->channel, ir_integer(ir, v->channels), innermost(v->depth));
  const Expr *value =
      simple(ir, OP_SELECT, below(ir, channel, index_end(v->channel)),
             rewrite(packing->to.rewrite, operand), ir_constant(ir, operand->type, (Value){0}));
  if (value->needs >> SPARE_LEVEL || packing->subscripts.count > MAX_RANK) return NULL;
  const char *name = operand_name(ir, operand);
  Tensor *tensor =
      scratch_for(v->p->c, JOIN(ir->arena, name, "_packed"), packing->to.indices, value);
  tensor->type = operand_format(v->p, operand);
  tensor->buffer->purpose =
      arena_printf(ir->arena, "packed for the tensor cores, since '%s' %s", name, reason);
  return ir_read(ir, tensor, packing->subscripts.items);
}

// The extent of a window's dimension. The last is rounded up, so that rows start at whole pieces.
static const Expr *in_whole_pieces(const Convolution *v, const ConvolutionWindow *window,
                                   const Expr *extent) {
  int64_t unit = 1;
  while (window == &v->windows[v->count - 1] && unit * v->channels % aligned_pitch(v->p->format))
    unit *= 2;
  return scaled(v->p->ir, divided_up(v->p->ir, extent, unit), unit);
}

// Taps that run backward are renumbered from the other end.
static const Expr *old_tap(Ir *ir, const ConvolutionWindow *window, const Expr *tap) {
  return window->dilation > 0 ? tap : minus(ir, shifted(ir, index_end(window->tap), -1), tap);
}

// Of a window's two indices, one is left free and the other follows from the place in the image.
// The free one drops out of the value, unless the operand uses it in some other way too.
static const Expr *pack_image(const Convolution *v) {
  Ir *ir = v->p->ir;
  Packing packing = start_packing(v, v->image, v->in_windows);
  const Expr **images = packing.to.rewrite->images;
  for (int i = 0; i < v->count; i++) {
    const ConvolutionWindow *w = &v->windows[i];
    int64_t dilation = llabs(w->dilation), reach = dilation * (index_end(w->tap)->range.low - 1);
    const Expr *last = scaled(ir, shifted(ir, index_end(w->position), -1), w->stride);
    const Expr *extent = simple(ir, OP_MAX, shifted(ir, last, reach + 1), ir_integer(ir, 1));
    extent = in_whole_pieces(v, w, extent);
    const Expr *place = add_dimension(&packing, w->position, extent,
                                      plus(ir, scaled(ir, w->position, w->stride),
                                           scaled(ir, v->moved[w->tap->as.number], dilation)));
    const Expr *free = ir_index(ir, SPARE_LEVEL + i, ir_integer(ir, 0), extent, NULL);
    bool is_strided = w->stride > 1;
    const Expr *other = minus(ir, place, scaled(ir, free, is_strided ? w->stride : dilation));
    images[w->position->as.number] = is_strided ? free : other;
    images[w->tap->as.number] = old_tap(ir, w, is_strided ? other : free);
  }
  return finish_packing(v, &packing, v->image, "has windows that TMA cannot address");
}

static const Expr *pack_filter(const Convolution *v) {
  Packing packing = start_packing(v, v->filter, v->in_windows);
  for (int i = 0; i < v->count; i++) {
    const Expr *tap = v->windows[i].tap;
    const Expr *index =
        add_dimension(&packing, tap, in_whole_pieces(v, &v->windows[i], index_end(tap)),
                      v->moved[tap->as.number]);
    packing.to.rewrite->images[tap->as.number] = old_tap(v->p->ir, &v->windows[i], index);
  }
  return finish_packing(v, &packing, v->filter, "must lie as the windows do");
}

// Channels that fill whole steps gain nothing from joining the taps. A plain copy of the tensor
// then serves, which other products may share.
static bool needs_only_transposing(const Convolution *v) {
  const Expr *read = read_in_format(v->p, v->image);
  TileAxes depth = depth_tiling(v->p);
  for (int i = 0; i < v->count; i++)
    if (v->windows[i].stride > 1) return false;
  return read && innermost(depth.items[depth.count - 1].indices) == v->channel &&
         index_end(v->channel)->range.low % step_terms(v->p) == 0;
}

static Convolution convolution_on(const Product *p, int side) {
  Convolution v = {p, .image = p->sides[side].operands.items[0],
                   .filter = p->sides[!side].operands.items[0]};
  find_windows(&v, side);
  return v;
}

// How many of a result's terms lie side by side in the packed image.
static int64_t terms_in_a_run(const Convolution *v) {
  const ConvolutionWindow *last = &v->windows[v->count - 1];
  return v->channels * (llabs(last->dilation) > 1 ? 1 : index_end(last->tap)->range.low);
}

static bool pack_side(const Product *p, int side, Stage *result, TensorList *made) {
  Ir *ir = p->ir;
  Convolution v = convolution_on(p, side);
  if (!v.count || !order_depth(&v) || needs_only_transposing(&v)) return false;
  const Expr *image = pack_image(&v), *filter = image ? pack_filter(&v) : NULL;
  if (!filter) return false;
  Rewrite *with = rewrite_create(ir);
  const Expr *sum = p->reductions.items[0];
  rewrite_as(with, sum,
             ir_name(nest_over(ir, OP_SUM, v.depth, times(ir, image, filter)), sum->name));
  Stage packed = stage_rewrite(with, p->stage);
  if (!can_copy_operands(p->c, &packed)) return false;
  *result = packed;
  PUSH(ir->arena, *made, image->as.tensor);
  PUSH(ir->arena, *made, filter->as.tensor);
  return true;
}

static bool may_be_packed(const Product *p, int side) {
  return p->terms.count == 1 && !p->terms.items[0]->nesting && !has_range(p) && !p->block &&
         p->terms.items[0]->type == p->sides[side].operands.items[0]->type;
}

bool pack_windows(const Product *p, int side, Stage *result, TensorList *made) {
  if (!may_be_packed(p, side)) return false;
  Product apart = with_depth_separated(p);
  return apart.depth.count > 1 && pack_side(&apart, side, result, made);
}

// The stage with one index for the taps of the first window and the channels.
static Stage with_taps_as_channels(const Convolution *v) {
  const Product *p = v->p;
  const Expr *joined[] = {v->windows[0].tap, v->channel}, *sum = p->reductions.items[0];
  Reindexing to = reindexing_start(p->ir);
  FOR_EACH (row, p->stage->rows) reindexing_keep(&to, *row);
  FOR_EACH (index, p->depth)
    if (*index != joined[0] && *index != joined[1]) reindexing_keep(&to, *index);
  reindexing_join(&to, joined, COUNT_OF(joined));
  const Expr *nest = nest_over(p->ir, OP_SUM, list_tail(to.indices, p->depth.count - 1),
                               rewrite(to.rewrite, times(p->ir, v->image, v->filter)));
  Rewrite *with = rewrite_create(p->ir);
  rewrite_as(with, sum, ir_name(nest, sum->name));
  return stage_rewrite(with, p->stage);
}

bool pack_folded_windows(const Product *p, int side, Stage *result, TensorList *made) {
  if (p->depth.count < 2 || !may_be_packed(p, side)) return false;
  Product apart = with_depth_separated(p), folded;
  Convolution v = convolution_on(&apart, side);
  if (v.count < 2 || !order_depth(&v) || terms_in_a_run(&v) >= step_terms(p)) return false;
  Stage stage = with_taps_as_channels(&v);
  const char *note = NULL;
  return find_product(p->c, COPY_ARRAY(p->ir->arena, &stage, 1), &folded, &note) &&
         folded.format == p->format && pack_side(&folded, side, result, made);
}

"""The workloads in Warp, whose CPU device runs on one core.

Its backward pass does not replay a loop. So, as its manual advises, a sum that is needed afterwards is made in a
function, and any other state that a loop carries is kept in an array. A version allocates, and returns what launches.
"""

import numpy as np
import warp as wp

wp.config.log_level = wp.LOG_WARNING
wp.set_device("cpu")

Floats, Matrix, Volume = wp.array[float], wp.array2d[float], wp.array3d[float]

# A module for each kernel, so that a workload compiles only its own.
kernel = wp.kernel(module="unique", module_options={"fast_math": True})


@wp.func
def flux(difference: float):
    return difference / (1.0 + difference * difference)


@kernel
def diffuse(u: Matrix, rate: float, result: Matrix):
    y, x = wp.tid()
    centre = u[y, x]
    across = flux(u[y, wp.max(x - 1, 0)] - centre) + flux(u[y, wp.min(x + 1, u.shape[1] - 1)] - centre)
    down = flux(u[wp.max(y - 1, 0), x] - centre) + flux(u[wp.min(y + 1, u.shape[0] - 1), x] - centre)
    result[y, x] = centre + rate * (across + down)


def diffusion(image, result, width, height, steps, rate):
    states = [image, *(wp.zeros_like(image) for _ in range(steps - 1)), result]
    return lambda: [wp.launch(diffuse, image.shape, [states[i], rate], [states[i + 1]]) for i in range(steps)]


@kernel
def activate(x: Floats, y: Floats):
    i = wp.tid()
    v = x[i]
    y[i] = 0.5 * v * (1.0 + wp.tanh(0.7978845608 * (v + 0.044715 * v * v * v)))


def gelu(x, y, count):
    return lambda: wp.launch(activate, count, [x], [y])


@wp.func
def row_sum(x: Matrix, row: int):
    total = float(0.0)
    for c in range(x.shape[1]):
        total += x[row, c]
    return total


@wp.func
def row_squares(x: Matrix, row: int, mean: float):
    total = float(0.0)
    for c in range(x.shape[1]):
        centred = x[row, c] - mean
        total += centred * centred
    return total


@kernel
def normalise(x: Matrix, gamma: Floats, beta: Floats, eps: float, y: Matrix):
    row = wp.tid()
    mean = row_sum(x, row) / float(x.shape[1])
    inverse_std = 1.0 / wp.sqrt(row_squares(x, row, mean) / float(x.shape[1]) + eps)
    for c in range(x.shape[1]):
        y[row, c] = (x[row, c] - mean) * inverse_std * gamma[c] + beta[c]


def layer_norm(x, gamma, beta, y, cols, eps):
    return lambda: wp.launch(normalise, len(x), [x, gamma, beta, eps], [y])


@kernel
def attract(position: wp.array[wp.vec3], mass: Floats, softening: float, acceleration: wp.array[wp.vec3]):
    i = wp.tid()
    own, total = position[i], wp.vec3()
    for j in range(position.shape[0]):
        d = position[j] - own
        inverse = 1.0 / wp.sqrt(wp.length_sq(d) + softening)
        total += mass[j] * inverse * inverse * inverse * d
    acceleration[i] = total


def nbody(position, mass, acceleration, n, softening):
    return lambda: wp.launch(attract, n, [position, mass, softening], [acceleration])


@wp.func
def bilinear(volume: Volume, x: int, y: int, z: int, ty: float, tz: float):
    near = wp.lerp(volume[x, y, z], volume[x, y, z + 1], tz)
    return wp.lerp(near, wp.lerp(volume[x, y + 1, z], volume[x, y + 1, z + 1], tz), ty)


@wp.func
def trilinear(volume: Volume, p: wp.vec3):
    x, y, z = int(p[0]), int(p[1]), int(p[2])
    ty, tz = p[1] - float(y), p[2] - float(z)
    return wp.lerp(bilinear(volume, x, y, z, ty, tz), bilinear(volume, x + 1, y, z, ty, tz), p[0] - float(x))


@kernel
def march(density: Volume, origin: wp.array[wp.vec3], stride: wp.array[wp.vec3], transmittance: Matrix, depth: Floats):
    ray = wp.tid()
    o, d, size, total = origin[ray], stride[ray], float(density.shape[0]), float(0.0)
    for step in range(transmittance.shape[1] - 1):
        p, light = o + float(step) * d, transmittance[ray, step]
        if light > 0.01 and wp.min(p) >= 0.0 and wp.max(p) < size - 1.0:
            alpha = 1.0 - wp.exp(-trilinear(density, p))
            total += light * alpha * p[2]
            transmittance[ray, step + 1] = light * (1.0 - alpha)
        else:
            transmittance[ray, step + 1] = 0.0
    depth[ray] = total / size


def ray_march(density, origin, stride, depth, rays, size, max_steps):
    transmittance = wp.ones((rays, max_steps + 1), dtype=float, requires_grad=True)
    return lambda: wp.launch(march, rays, [density, origin, stride], [transmittance, depth])


@kernel
def recur(gate: Matrix, x: Matrix, t: int, y: Matrix):
    channel = wp.tid()
    state = 0.0
    if t > 0:
        state = y[t - 1, channel]
    y[t, channel] = wp.tanh(gate[t, channel] * state + x[t, channel])


def recurrence(gate, x, y, steps, channels):
    """A launch for each step reads the rows in order, which a loop in the kernel would not."""
    return lambda: [wp.launch(recur, channels, [gate, x, t], [y]) for t in range(steps)]


@kernel
def splat(position: wp.array[wp.vec2], value: Floats, image: Matrix):
    i = wp.tid()
    p, v = position[i], value[i]
    x, y = int(p[0]), int(p[1])
    tx, ty = p[0] - float(x), p[1] - float(y)
    wp.atomic_add(image, y, x, v * (1.0 - ty) * (1.0 - tx))
    wp.atomic_add(image, y, x + 1, v * (1.0 - ty) * tx)
    wp.atomic_add(image, y + 1, x, v * ty * (1.0 - tx))
    wp.atomic_add(image, y + 1, x + 1, v * ty * tx)


def scatter(position, value, image, points, side):
    return lambda: [image.zero_(), wp.launch(splat, points, [position, value], [image])]


def softmax(x, y, rows, cols):
    """Tiles are faster than loops here, though not in layer_norm."""

    @kernel
    def exponentiate(x: Matrix, y: Matrix):
        row = wp.tid()
        values = wp.tile_load(x[row], cols)
        exponentials = wp.tile_map(wp.exp, values - wp.tile_broadcast(wp.tile_max(values), (cols,)))
        wp.tile_store(y[row], exponentials * (1.0 / wp.tile_sum(exponentials)[0]))

    return lambda: wp.launch_tiled(exponentiate, dim=[rows], inputs=[x], outputs=[y], block_dim=64)


VERSIONS = {v.__name__: v for v in (diffusion, gelu, layer_norm, nbody, ray_march, recurrence, scatter, softmax)}


def as_array(name, value, requires_grad=False):
    if not isinstance(value, np.ndarray):
        return value
    is_vectors = name in ("acceleration", "origin", "position", "stride")
    dtype = {2: wp.vec2, 3: wp.vec3}[value.shape[1]] if is_vectors else float
    return wp.array(value, dtype=dtype, requires_grad=requires_grad)


def calls(workload, scale, args, cotangent):
    args = {name: as_array(name, value, name in (*workload.WRT, workload.OUTPUT)) for name, value in args.items()}
    launch, result = VERSIONS[workload.ENTRY](**args), args[workload.OUTPUT]
    cotangent, gradients = as_array(workload.OUTPUT, cotangent), [args[name].grad for name in workload.WRT]

    def forward_backward():
        with wp.Tape() as tape:
            launch()
        # The other gradients are zeroed as the backward pass uses them.
        for gradient in gradients:
            gradient.zero_()
        tape.backward(grads={result: cotangent})
        return [array.numpy() for array in (result, *gradients)]

    def forward():
        launch()
        return result.numpy()

    return forward_backward, forward

//! Finds where a direction meets a cubemap.

use super::reciprocal::reciprocal;

/// Returns the face that a direction from the centre of a cube points to, and the normalized coordinates in it.
pub fn cube_face(direction: [f32; 3]) -> (u64, [f32; 2]) {
    // ptxas scales the direction with ordinary instructions, so that its longest component is about 1.
    let scale = reciprocal(direction.into_iter().map(f32::abs).fold(f32::NAN, f32::max));
    let scaled =
        direction.map(|component| component * scale).map(|it| if it.is_subnormal() { 0.0 } else { it });
    // A NaN is shorter than any number.
    let [along_x, along_y, along_z] = scaled.map(|component| component.abs().max(-1.0));
    let [x, y, z] = scaled.map(|component| if component.is_nan() { 0.0 } else { component });
    let (face, s, t) = if along_z >= along_x.max(along_y) {
        if z < 0.0 { (5, -x, -y) } else { (4, x, -y) }
    } else if along_y >= along_x {
        if y < 0.0 { (3, x, -z) } else { (2, x, z) }
    } else if x < 0.0 {
        (1, z, -y)
    } else {
        (0, -z, -y)
    };
    // The texture unit rounds down. After the same here, adding 1 is exact.
    let rounded = |coordinate: f32| (coordinate.clamp(-1.0, 1.0) / f32::EPSILON).floor() * f32::EPSILON;
    (face, [s, t].map(|coordinate| (rounded(coordinate) + 1.0) / 2.0))
}

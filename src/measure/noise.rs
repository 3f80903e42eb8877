//! Seeded samples that look like a GPU's: jitter, rare long stalls, and a timer that ticks every 32 ns.

pub struct Noise {
    state: u64,
    jitter: f64,
    stalls: f64,
}

impl Noise {
    pub fn new(seed: u64, jitter: f64, stalls: f64) -> Self {
        Self { state: seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1, jitter, stalls }
    }

    fn uniform(&mut self) -> f64 {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.state >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn sample(&mut self, true_us: f64) -> f64 {
        let normal = (0..12).map(|_| self.uniform()).sum::<f64>() - 6.0;
        let stall = if self.uniform() < self.stalls { 1.0 + 20.0 * self.uniform() } else { 1.0 };
        let reading = true_us * (1.0 + self.jitter * normal) * stall;
        (reading / 0.032 + self.uniform()).floor() * 0.032
    }
}

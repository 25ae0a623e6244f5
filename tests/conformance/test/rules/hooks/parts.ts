export const [first, ...others] = [1, 2, 3], { named: renamed } = { named: 4 }
export const counter = { count: 0 }

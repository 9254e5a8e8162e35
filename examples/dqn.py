"""Solve a maze by deep Q-learning, and plot the learned value function and policy."""

import argparse
import copy

import numpy as np
from matplotlib.figure import Figure

import fastgrad as fg
import fastgrad.functions as F

# A wall is #. The goal G has reward 1 and a pit X has -1; both end the episode.
MAZE = np.array([list(row) for row in ["...#.G", ".#.#..", ".#...X", ".X##..", "......"]])
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
START_CELLS = np.flatnonzero(MAZE == ".")
FEATURES = np.eye(MAZE.size, dtype=np.float32)  # one-hot, by cell
DISCOUNT, MAX_EPISODE_STEPS = 0.9, 20


def step_environment(cell, action):
    """Return the next cell, the reward, and whether the episode has ended."""
    position = np.clip(
        np.divmod(cell, MAZE.shape[1]) + MOVES[action], 0, np.subtract(MAZE.shape, 1)
    )
    if MAZE[tuple(position)] != "#":
        cell = np.ravel_multi_index(position, MAZE.shape)
    reward = {"G": 1, "X": -1}.get(MAZE.flat[cell], 0)
    return cell, reward, reward != 0


def compute_q_values(network, cells):
    with fg.no_grad():
        return network(FEATURES[cells]).data


def run_episode(network, cell, epsilon):
    """Yield the (cell, action, next cell, reward, done) of each step of an episode."""
    for _ in range(MAX_EPISODE_STEPS):
        is_random = np.random.rand() < epsilon
        action = (
            np.random.randint(len(MOVES)) if is_random else compute_q_values(network, cell).argmax()
        )
        next_cell, reward, done = step_environment(cell, action)
        yield cell, action, next_cell, reward, done
        if done:
            return
        cell = next_cell


def train_step(network, target_network, optimizer, replay_buffer):
    batch = np.array([replay_buffer[i] for i in np.random.randint(len(replay_buffer), size=32)])
    cells, actions, next_cells, rewards, done = batch.T
    returns = rewards + DISCOUNT * (1 - done) * compute_q_values(target_network, next_cells).max(
        axis=1
    )
    predicted = network(FEATURES[cells])[np.arange(len(batch)), actions]
    network.cleargrads()
    F.mean_squared_error(predicted, returns.astype(np.float32)).backward()
    optimizer.update()


def plot_policy(network, path):
    q_values, state_values = compute_q_values(network, START_CELLS), np.full(MAZE.shape, np.nan)
    state_values.flat[START_CELLS] = q_values.max(axis=1)
    (rows, columns), best_moves = (
        np.divmod(START_CELLS, MAZE.shape[1]),
        MOVES[q_values.argmax(axis=1)],
    )
    figure = Figure(figsize=(6, 4.2), layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[], title="G: goal, X: pit, #: wall")
    figure.colorbar(axes.imshow(state_values, cmap="summer"), label="value")
    axes.quiver(columns, rows, best_moves[:, 1], -best_moves[:, 0], pivot="middle")
    for row, column in np.argwhere(MAZE != "."):
        axes.text(column, row, MAZE[row, column], ha="center", va="center", size=20)
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=400)
    parser.add_argument("--picture", default="dqn.png")
    options = parser.parse_args(argv)

    np.random.seed(0)
    network = fg.models.MLP([64, len(MOVES)], activation=F.relu)
    target_network = copy.deepcopy(network)  # updated rarely, to stabilize the returns
    optimizer = fg.optimizers.Adam(0.003).setup(network)
    replay_buffer = []
    for episode in range(options.episodes):
        epsilon = max(0.3, 1 - episode / options.episodes)
        for transition in run_episode(network, np.random.choice(START_CELLS), epsilon):
            replay_buffer.append(transition)
            train_step(network, target_network, optimizer, replay_buffer)
            if optimizer.t % 50 == 0:
                target_network.load_state_dict(network.state_dict())

    successes = [
        any(transition[3] == 1 for transition in run_episode(network, cell, 0))
        for cell in START_CELLS
    ]
    print(f"reaches the goal from {sum(successes)} of {len(successes)} cells")
    plot_policy(network, options.picture)
    return np.mean(successes)


if __name__ == "__main__":
    main()
